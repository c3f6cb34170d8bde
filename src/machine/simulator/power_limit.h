#pragma once

#include "machine/simulator/lower.h"
#include "machine/simulator/simulator.h"

namespace ridgeline {

struct PowerState {
  double throttle = 1;  // by how much compute-bound kernels are slowed
  double active_j = 0;  // a step, above the idle power
  double idle_w = 0;
  double sm_mhz = 0;
  double temperature_c = 0;
  bool is_throttled = false;
  double limit_w = 0;
};

/// What one of an op's launches keeps busy.
Activity activity_of(const Op& op, const Action& launch, double time_ns, double op_ns,
                     const Machine& machine);

/// Slows each kernel of a graph to the clock that the governor would give it in a long run, and
/// brings its schedule up to date. Nothing for a GPU with no rated power.
std::optional<PowerState> apply_governor(Graph& graph, Schedule& schedule, const Machine& machine);

}  // namespace ridgeline
