#pragma once

#include "estimate/estimates.h"
#include "results/common_fields.h"

namespace ridgeline {

template <typename List>
void list_fields(List& field, const Estimated& of) {
  const std::optional<MeasuredPower>& power = of.power;
  field.of_type("Estimate");
  field("predicted_us", of.time_us);
  field("predicted_us_range", of.time_us_range);
  field("basis", of.basis);
  field("power_w", power ? std::optional(power->power_w) : std::nullopt,
        "this and the rest are for a transformer");
  field("energy_j", power ? std::optional(power->energy_j) : std::nullopt);
  field("sm_mhz", power ? power->sm_mhz : std::nullopt);
  field("parameters", of.parameters);
  field("memory_gib", of.memory_gib);
  field("fits", of.fits);
}

}  // namespace ridgeline
