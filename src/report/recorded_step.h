#pragma once

#include <optional>

#include "frontends/trace/workload.h"
#include "ridgeline/gpu.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

/// The stretch of the GPU's time that belongs to the steps: from when it was free to begin the
/// first, to the end of the last.
Span step_window(const Workload& workload);

/// The median step as recorded: the host's span or, when the host runs ahead, the GPU's.
StepSummary summarise_steps(const Workload& workload);

struct RecordedTime {
  TimeSplit split;
  double communication_total_ms = 0;
};
/// The mean step as recorded.
RecordedTime split_recorded_time(const Workload& workload, const std::optional<Gpu>& gpu);

}  // namespace ridgeline
