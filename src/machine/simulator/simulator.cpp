#include "machine/simulator/simulator.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

namespace ridgeline {
namespace {

/// Calls `keep(slot)` for each node of each step in turn. `end_ns(step, node)` recalls a kept one.
template <typename Keep, typename Recall>
void run_steps(const Graph& graph, double bias, uint32_t steps, Keep keep, Recall end_ns) {
  std::vector<double> durations_ns;
  durations_ns.reserve(graph.size());
  for (const Node& node : graph.nodes()) {
    durations_ns.push_back(bias == 0 ? node.duration_ns
                                     : node.duration_ns * std::exp(bias * node.uncertainty));
  }
  for (uint32_t step = 0; step < steps; ++step) {
    for (uint32_t node = 0; node < graph.size(); ++node) {
      Schedule::Slot slot;
      for (const Edge& edge : graph.edges_into(node)) {
        if (edge.steps_back > step) continue;
        const double ready_ns = end_ns(step - edge.steps_back, edge.from) + edge.lag_ns;
        if (slot.cause != nullptr && ready_ns <= slot.start_ns) continue;
        slot.start_ns = ready_ns;
        slot.cause = &edge;
      }
      slot.end_ns = slot.start_ns + durations_ns[node];
      keep(slot);
    }
  }
}

/// The period of the slowest lane in the last step, and the node that ends that lane.
template <typename Recall>
std::pair<double, uint32_t> find_steady_step(const Graph& graph, uint32_t steps, Recall end_ns) {
  std::pair<double, uint32_t> slowest;
  // A node that the next step waits for ends a lane.
  for (uint32_t node = 0; node < graph.size(); ++node) {
    for (const Edge& edge : graph.edges_into(node)) {
      if (edge.steps_back != 1 || edge.wait == Wait::kQueueFull) continue;
      const double before_ns = steps > 1 ? end_ns(steps - 2, edge.from) : 0;
      const double period_ns = end_ns(steps - 1, edge.from) - before_ns;
      if (period_ns > slowest.first) slowest = {period_ns, edge.from};
    }
  }
  return slowest;
}

}  // namespace

Schedule::Schedule(const Graph& graph, double bias, uint32_t steps)
    : nodes_(graph.size()), steps_(steps) {
  slots_.reserve(size_t{steps} * nodes_);
  run(graph, bias);
}

void Schedule::run(const Graph& graph, double bias) {
  slots_.clear();
  end_ns_ = 0;
  const auto keep = [this](const Slot& slot) {
    slots_.push_back(slot);
    end_ns_ = std::max(end_ns_, slot.end_ns);
  };
  const auto end_ns = [this](uint32_t step, uint32_t node) { return at(step, node).end_ns; };
  run_steps(graph, bias, steps_, keep, end_ns);
  std::tie(step_ns_, slowest_node_) = find_steady_step(graph, steps_, end_ns);
}

double biased_step_ns(const Graph& graph, double bias) {
  const size_t nodes = graph.size();
  std::vector<double> ends_ns;
  ends_ns.reserve(kSteadySteps * nodes);
  const auto keep = [&](const Schedule::Slot& slot) { ends_ns.push_back(slot.end_ns); };
  const auto end_ns = [&](uint32_t step, uint32_t node) { return ends_ns[step * nodes + node]; };
  run_steps(graph, bias, kSteadySteps, keep, end_ns);
  return find_steady_step(graph, kSteadySteps, end_ns).first;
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
