#pragma once

#include <vector>

#include "base/io/defects.h"
#include "decode/timeline/counters.h"

namespace ridgeline::tables {

/// nvidia-smi reads its GPUs in turn, so a log with no index still shows them: by bursts of rows
/// within moments, or else by readings that repeat with a period. Gives each sample its GPU's
/// place in the turn, among those that share its name.
void tell_gpus_apart(std::vector<LoggedSample>& samples, Defects& defects);

}  // namespace ridgeline::tables
