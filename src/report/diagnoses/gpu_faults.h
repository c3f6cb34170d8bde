#pragma once

#include <vector>

#include "decode/timeline/counters.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

/// What a log shows to be wrong with the GPUs themselves: heat, a brake or a narrow link. Only
/// samples under load count. `compute_ms` is a step's time in kernels that follow the clock; with
/// 0, as for a log alone, nothing has a cost.
std::vector<Diagnosis> find_gpu_faults(const std::vector<LoggedSample>& samples, double compute_ms);

}  // namespace ridgeline
