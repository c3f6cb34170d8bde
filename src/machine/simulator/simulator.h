#pragma once

#include <vector>

#include "machine/simulator/graph.h"

namespace ridgeline {

/// Enough steps for the host to have got as far ahead of the GPU as matters.
inline constexpr uint32_t kSteadySteps = 4;

/// When each node of a graph runs, over several steps in a row from an idle GPU. A node starts as
/// soon as all that it waits for has ended.
///
///     host   |launch a|launch b|sync     |launch a|...
///     stream          |a        |b       |        |a
class Schedule {
 public:
  /// `bias` moves every duration by that many times its uncertainty.
  explicit Schedule(const Graph& graph, double bias = 0, uint32_t steps = kSteadySteps);
  /// Schedules the same graph again, after its durations have changed.
  void run(const Graph& graph, double bias = 0);

  struct Slot {
    double start_ns = 0;
    double end_ns = 0;
    const Edge* cause = nullptr;  // the edge that it waited for longest, if any
  };
  const Slot& at(uint32_t step, uint32_t node) const {
    return slots_[size_t{step} * nodes_ + node];
  }
  uint32_t steps() const { return steps_; }

  /// The steady step: how much later the slowest lane ends the last step than the one before.
  double step_ns() const { return step_ns_; }
  double end_ns() const { return end_ns_; }

  struct Link {
    uint32_t node = 0;
    Wait wait = Wait::kHostOrder;  // why it started no sooner
    double time_ns = 0;            // its duration and the lag before it
  };
  /// The chain of waits that makes up the steady step, in order. Its times add up to the step.
  std::vector<Link> critical_path() const;

 private:
  uint32_t nodes_;
  uint32_t steps_;
  std::vector<Slot> slots_;
  double step_ns_ = 0;
  double end_ns_ = 0;
  uint32_t slowest_node_ = 0;
};

/// The steady step alone, with every duration moved by `bias` times its uncertainty. It takes a
/// third of a schedule's memory.
double biased_step_ns(const Graph& graph, double bias);

}  // namespace ridgeline
