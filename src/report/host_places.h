#pragma once

#include "frontends/trace/workload.h"
#include "job/job.h"
#include "machine/simulator/replay.h"
#include "report/gpu_places.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

/// Fills in the report's phases, its host time by function and, from a run profile, the spread of
/// its steps. The report must have its real step.
void describe_host(const Workload& workload, const Job& job, const Replay& replay,
                   const GpuPlaces& gpu, Report& report);

}  // namespace ridgeline
