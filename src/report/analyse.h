#pragma once

#include <optional>
#include <string>
#include <utility>

#include "frontends/trace/trace_job.h"
#include "frontends/trace/workload.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

/// Ranks share their step. The one that waits least for the others sets it, and has most claim to
/// be the one that is described.
using RankScore = std::pair<bool, double>;
RankScore score_rank(const Workload& workload);

/// The answer for the workload's steps. Fixes and memory are left out unless they are wanted.
Report analyse_steps(const Workload& workload, const AnalysisOptions& options, bool wants_advice);

/// Everything in a report that comes from one timeline, apart from its totals.
Report analyse(const Workload& workload, const AnalysisOptions& options);

}  // namespace ridgeline
