#pragma once

#include "frontends/trace/workload.h"
#include "job/job.h"

namespace ridgeline {

/// What the user has told us about a trace.
struct AnalysisOptions {
  std::optional<Gpu> gpu;  // otherwise the recorded device is looked up in the catalogue
  std::optional<double> step_ms;
  bool draws_timelines = false;
  ServingOptions serving;
  std::vector<std::string> prices;
  size_t ranks_given = 1;  // this trace among them
};

/// Whether the job's collectives have members beyond so many ranks.
bool misses_ranks(const Workload& workload, size_t ranks_given);

Device recorded_device(const Workload& workload);
Machine machine_of(const Workload& workload, const AnalysisOptions& options);

/// The trace's usual step, as it runs with no profiler. It refers to the workload.
Job job_of(const Workload& workload, const AnalysisOptions& options);
/// The same with nothing known of its memory, which is quicker.
Job timed_job_of(const Workload& workload, const AnalysisOptions& options);

}  // namespace ridgeline
