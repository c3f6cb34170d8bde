#pragma once

#include <optional>

#include "profile/timeline.h"
#include "ridgeline/gpu.h"
#include "ridgeline/report.h"

namespace ridgeline {

/// Everything in a report that comes from one timeline, apart from its totals.
/// With no `chosen_gpu`, the recorded device is looked up in the catalogue.
Report analyse(const Timeline& timeline, const std::optional<Gpu>& chosen_gpu);

}  // namespace ridgeline
