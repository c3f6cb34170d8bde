#pragma once

#include "decode/timeline/counters.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

/// A launch's faults, best first. What is only a symptom of another is left out.
std::vector<Finding> find_faults(const Counters& counters);

KernelInside look_inside(const Counters& counters, bool has_faults);

}  // namespace ridgeline
