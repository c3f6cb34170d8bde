#pragma once

#include <string_view>
#include <vector>

#include "machine/simulator/replay.h"

namespace ridgeline {

/// The step of a replay that is looked at. The last has no next one to overlap it.
inline constexpr uint32_t kShownStep = kSteadySteps - 2;

inline bool is_gpu_work(const Node& node) {
  // A stall inside a graph is kernels that were not recorded.
  return node.lane == Lane::kStream &&
         (node.action->kind == Action::Kind::kLaunch || node.action->in_graph);
}

struct IdleGap {
  double start_ns = 0;
  double end_ns = 0;
  std::string_view cause;  // as in a report's `idle`, or "host-work"
  std::string_view op;     // that the host was in
};

/// The moments of the shown step at which the GPU runs nothing.
std::vector<IdleGap> find_idle_gaps(const Replay& replay);

}  // namespace ridgeline
