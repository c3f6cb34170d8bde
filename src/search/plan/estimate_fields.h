#pragma once

#include "report/results/common_fields.h"
#include "search/plan/estimates.h"

namespace ridgeline {

template <typename List>
void list_fields(List& field, const Estimated& of) {
  field.of_type("Estimate");
  field("predicted_us", of.time_us);
  field("predicted_us_range", of.time_us_range);
  field("basis", of.basis);
  field("engine", of.engine, "that it stands for; this and the rest are for a transformer");
  field("power_w", of.reading(&Power::power_w));
  field("energy_j", of.reading(&Power::energy_j));
  field("sm_mhz", of.reading(&Power::sm_mhz));
  field("parameters", of.parameters);
  field("memory_gib", of.memory_gib);
  field("fits", of.fits);
}

}  // namespace ridgeline
