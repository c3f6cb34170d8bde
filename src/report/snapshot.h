#pragma once

#include "decode/timeline/memory_snapshot.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

/// Gives a report its memory at the snapshot's peak, and a diagnosis for each line whose tensors
/// pile up from step to step. Returns a sentence that sums the snapshot up.
std::string describe_snapshot(const MemorySnapshot& snapshot, Report& report);

}  // namespace ridgeline
