#pragma once

#include <optional>

#include "changes/fix.h"
#include "replay/power_limit.h"
#include "replay/simulator.h"
#include "ridgeline/report.h"
#include "workload/workload.h"

namespace ridgeline {

/// A program, lowered and run to its steady state. It refers to the program.
class Replay {
 public:
  Replay(const Program& program, const Machine& machine);
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;

  const Graph& graph() const { return graph_; }
  const Schedule& schedule() const { return schedule_; }
  double step_ms() const;
  /// With every duration at the short end of its doubt, and then at the long end.
  Range step_ms_range() const;
  /// By how much the governor slows compute-bound kernels; 1 if it does not.
  double throttle() const { return power_ ? power_->throttle : 1; }
  /// As modelled. Nothing for a GPU with no rated power.
  std::optional<MeasuredPower> power() const;

 private:
  Graph graph_;
  std::optional<PowerState> power_;
  Schedule schedule_;
};

struct MeasuredStep {
  double ms = 0;
  Range range;
};
/// The step that the user gave or, failing that, the one that `ridgeline run` timed.
std::optional<MeasuredStep> measured_step(const Workload& workload, std::optional<double> given_ms);

/// The job's usual step with no profiler: the median of a few, each with that cost taken out.
/// A measured step moves host and GPU times, each by its doubt, until the replay gives that.
Program real_step(const Workload& workload, const Machine& machine,
                  std::optional<double> true_step_ms = {});

}  // namespace ridgeline
