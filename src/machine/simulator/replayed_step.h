#pragma once

#include <vector>

#include "machine/simulator/replay.h"

namespace ridgeline {

/// Where the steady step's time goes.
TimeSplit split_time(const Replay& replay);

/// The critical path, with each run of nodes on one lane as one stretch.
std::vector<PathStretch> trace_critical_path(const Replay& replay);

}  // namespace ridgeline
