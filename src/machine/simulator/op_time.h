#pragma once

#include <vector>

#include "machine/cost/constants.h"
#include "machine/cost/kernel_time.h"
#include "machine/simulator/lower.h"

namespace ridgeline {

/// The time of each of an op's launches: as measured, unless its work has been changed.
std::vector<Estimate> time_launches(const Op& op, const Machine& machine);

}  // namespace ridgeline
