#pragma once

#include <vector>

#include "analysis/predictor.h"
#include "analysis/verdict.h"

namespace ridgeline {

/// Where the steady step's time goes.
TimeSplit split_time(const Replay& replay);

/// The critical path, with each run of nodes on one lane as one stretch.
std::vector<PathStretch> trace_critical_path(const Replay& replay);

/// Finds what keeps the GPU idle by taking each suspect away in turn, and replaying.
VerdictEvidence gather_evidence(const Program& program, const Replay& replay,
                                const Machine& machine, const Workload& workload);

}  // namespace ridgeline
