#pragma once

#include <optional>

#include "machine/simulator/power_limit.h"
#include "machine/simulator/simulator.h"
#include "ridgeline/results/common.h"

namespace ridgeline {

/// A program, lowered and run to its steady state. It refers to the program.
class Replay {
 public:
  Replay(const Program& program, const Machine& machine);
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;

  const Graph& graph() const { return graph_; }
  const Schedule& schedule() const { return schedule_; }
  /// The mean step: the steady one, and the pauses between steps.
  double step_ms() const;
  double paused_ms() const { return paused_ms_; }
  /// With every duration at the short end of its uncertainty, and then at the long end.
  Range step_ms_range() const;
  /// By how much the governor slows compute-bound kernels; 1 if it does not.
  double throttle() const { return power_ ? power_->throttle : 1; }
  /// As modelled. Nothing for a GPU with no rated power.
  std::optional<Power> power() const;

 private:
  Graph graph_;
  Schedule schedule_;
  std::optional<PowerState> power_;
  double paused_ms_;
  double unexplained_ms_ = 0;  // of that
};

/// The replay's power. Throws `MissedCap` if that is over the machine's limit.
std::optional<Power> capped_power(const Replay& replay, const Machine& machine);

}  // namespace ridgeline
