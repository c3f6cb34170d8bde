#pragma once

#include <optional>

#include "frontends/trace/workload.h"
#include "machine/simulator/replay.h"

namespace ridgeline {

struct MeasuredStep {
  double ms = 0;
  Range range;
};
/// The step that the user gave or, failing that, the one that `ridgeline run` timed.
std::optional<MeasuredStep> measured_step(const Workload& workload, std::optional<double> given_ms);

/// The job's usual step with no profiler: the median of a few, each with that cost taken out.
/// A measured step moves host and GPU times, each by its uncertainty, until the replay gives that.
Program real_step(const Workload& workload, const Machine& machine,
                  std::optional<double> true_step_ms = {});

}  // namespace ridgeline
