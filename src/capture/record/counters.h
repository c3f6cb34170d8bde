#pragma once

#include <string>
#include <vector>

#include "capture/record/run.h"

namespace ridgeline {

/// Starts the job again under Nsight Compute, for the kernels that take most of a recording's time,
/// and ends it once they are counted. Returns the file, beside the recording; or nothing, and says
/// why.
std::vector<std::string> collect_counters(const RunSettings& settings, const std::string& recording,
                                          const Isolation& isolation);

}  // namespace ridgeline
