#pragma once

#include <vector>

#include "cost/kernel_time.h"
#include "replay/lower.h"

namespace ridgeline {

/// How far a measured kernel's time is likely to be from its mean over many steps.
inline constexpr double kMeasuredDoubt = 0.035;

/// The time of each of an op's launches: as measured, unless its work has been changed.
std::vector<Estimate> time_launches(const Op& op, const Machine& machine);

}  // namespace ridgeline
