#pragma once

#include <vector>

#include "frontends/trace/workload.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

/// The cause of a long gap within a running graph: nodes that the profiler missed.
inline constexpr std::string_view kUnrecordedWork = "unrecorded";

/// Charges every moment in which the GPU ran nothing to a cause, and to the op and the source
/// line behind it. Largest first.
///
/// A gap before an event that was already queued is the GPU's own. Otherwise the host was late:
/// the part that it spent in a loader, an allocation or a pageable copy goes to that; the rest goes
/// to the sync that drained the queue, if one just did, and else to launching.
std::vector<IdleCause> explain_idle_time(const Workload& workload);

}  // namespace ridgeline
