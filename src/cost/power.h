#pragma once

#include "cost/constants.h"

namespace ridgeline {

/// How much longer matrix kernels take once the power limit has lowered the clock, which it has not
/// yet in a short profile. The uses are shares of the peak rates, averaged over a step.
inline double sustained_stretch(double tensor_use, double memory_use, const Constants& constants) {
  const double load = tensor_use + constants.memory_load_weight * memory_use;
  const double excess = load - constants.load_at_power_limit;
  return excess > 0 ? 1 + constants.throttle_slope * excess : 1;
}

}  // namespace ridgeline
