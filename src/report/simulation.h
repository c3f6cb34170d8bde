#pragma once

#include "frontends/trace/trace_job.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

/// For a recording from `run --simulate`: whether the job fits, what would make it fit, and what it
/// costs. It follows the rest of the report.
void describe_simulation(const Timeline& timeline, const Job& job, const AnalysisOptions& options,
                         Report& report);

}  // namespace ridgeline
