#include "sim/simulator.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace ridgeline {

Schedule::Schedule(const Graph& graph, double bias, uint32_t steps)
    : nodes_(graph.size()), steps_(steps), slots_(size_t{steps} * nodes_) {
  std::vector<double> durations_ns;
  durations_ns.reserve(nodes_);
  for (const Node& node : graph.nodes()) {
    durations_ns.push_back(bias == 0 ? node.duration_ns
                                     : node.duration_ns * std::exp(bias * node.uncertainty));
  }
  Slot* slot = slots_.data();
  for (uint32_t step = 0; step < steps; ++step) {
    for (uint32_t node = 0; node < nodes_; ++node, ++slot) {
      for (const Edge& edge : graph.edges_into(node)) {
        if (edge.steps_back > step) continue;
        const double ready_ns = at(step - edge.steps_back, edge.from).end_ns + edge.lag_ns;
        if (slot->cause != nullptr && ready_ns <= slot->start_ns) continue;
        slot->start_ns = ready_ns;
        slot->cause = &edge;
      }
      slot->end_ns = slot->start_ns + durations_ns[node];
      end_ns_ = std::max(end_ns_, slot->end_ns);
    }
  }
  find_steady_step(graph);
}

void Schedule::find_steady_step(const Graph& graph) {
  // A node that the next step waits for ends a lane.
  for (uint32_t node = 0; node < nodes_; ++node) {
    for (const Edge& edge : graph.edges_into(node)) {
      if (edge.steps_back != 1 || edge.wait == Wait::kQueueFull) continue;
      const double before_ns = steps_ > 1 ? at(steps_ - 2, edge.from).end_ns : 0;
      const double period_ns = at(steps_ - 1, edge.from).end_ns - before_ns;
      if (period_ns <= step_ns_) continue;
      step_ns_ = period_ns;
      slowest_node_ = edge.from;
    }
  }
}

std::vector<Schedule::Link> Schedule::critical_path() const {
  std::vector<Link> path;
  uint32_t step = steps_ - 1;
  uint32_t node = slowest_node_;
  // A lane may only hang off the loop that sets the pace, as a host does that syncs once a step.
  // Going back leads into that loop, which shows as a node met twice.
  std::vector<uint32_t> met_in_step(nodes_, kNone);
  for (uint32_t back = step, at_node = node; at(back, at_node).cause != nullptr;) {
    if (met_in_step[at_node] != kNone) {
      std::tie(step, node) = std::pair(met_in_step[at_node], at_node);
      break;
    }
    met_in_step[at_node] = back;
    const Edge& edge = *at(back, at_node).cause;
    back -= edge.steps_back;
    at_node = edge.from;
  }
  for (double left_ns = step_ns_; left_ns > 1e-3;) {
    const Slot& slot = at(step, node);
    const Edge edge = slot.cause == nullptr ? Edge{} : *slot.cause;
    const double time_ns = std::min(left_ns, slot.end_ns - slot.start_ns + edge.lag_ns);
    path.push_back({node, edge.wait, time_ns});
    left_ns -= time_ns;
    if (slot.cause == nullptr) break;
    step -= edge.steps_back;
    node = edge.from;
  }
  std::reverse(path.begin(), path.end());
  return path;
}

}  // namespace ridgeline
