#include "machine/simulator/power_limit.h"

#include <cmath>
#include <utility>

#include "base/lists.h"
#include "base/numbers.h"

namespace ridgeline {
namespace {

constexpr double kCopperPjPerBit = 8;
constexpr double kLongGapNs = 100'000;  // shorter ones are added up

bool is_launch(const Node& node) {
  return node.lane == Lane::kStream && node.action->kind == Action::Kind::kLaunch;
}

/// The time of the launches of the op whose nodes begin these.
double launches_ns(std::span<const Node> nodes) {
  double total_ns = 0;
  for (const Node& node : nodes) {
    if (node.op != nodes[0].op) break;
    if (is_launch(node)) total_ns += node.duration_ns;
  }
  return total_ns;
}

/// Collectives and copies that run beside kernels give the chip no time to cool.
void hide_transfers(std::vector<Activity>& step, double overlap_ns) {
  const double transfers_ns = sum_over(
      step, [](const Activity& one) { return one.is_kernel ? 0 : one.repeats * one.time_ns; });
  const double exposed = 1 - std::clamp(share(overlap_ns, transfers_ns), 0.0, 1.0);
  for (Activity& one : step) one.time_ns *= one.is_kernel ? 1 : exposed;
}

}  // namespace

Activity activity_of(const Op& op, const Action& launch, double time_ns, double op_ns,
                     const Machine& machine) {
  const Gpu& gpu = *machine.gpu;
  if (launch.activity) {
    Activity given = *launch.activity;
    given.other_j *= share(time_ns, given.time_ns);
    given.time_ns = time_ns;
    return given;
  }
  Activity activity = activity_of(launch.traits, *op.work, time_ns, op_ns, gpu, machine.family());
  if (launch.traits.op_class == OpClass::kCommunication)
    activity.other_j =
        8 * launch.bytes * (gpu.link_pj_bit > 0 ? gpu.link_pj_bit : kCopperPjPerBit) / 1e12;
  return activity;
}

std::optional<PowerState> apply_governor(Graph& graph, Schedule& schedule, const Machine& machine) {
  if (!machine.gpu || machine.gpu->tdp_w <= 0) return std::nullopt;
  const uint32_t last = schedule.steps() - 1;
  size_t launches = 0;
  double busy_ns = 0;
  for (const Node& node : graph.nodes()) {
    if (!is_launch(node)) continue;
    ++launches;
    busy_ns += node.duration_ns;
  }

  std::vector<Activity> step;
  std::vector<std::pair<Node*, size_t>> places;
  step.reserve(2 * launches + 1);
  places.reserve(launches);
  double op_ns = 0;
  double idle_ns = std::max(0.0, schedule.step_ns() - busy_ns);
  ClockPolicy policy = machine.clock_policy;
  double gap_ns = 0;
  double now_ns = INFINITY;
  for (uint32_t i = 0; i < graph.size(); ++i) {
    Node& node = graph.nodes()[i];
    if (!is_launch(node)) continue;
    gap_ns = std::min(idle_ns, gap_ns + std::max(0.0, schedule.at(last, i).start_ns - now_ns));
    now_ns = schedule.at(last, i).end_ns;
    if (gap_ns > kLongGapNs) {
      idle_ns -= gap_ns;
      step.push_back({std::exchange(gap_ns, 0)});
    }
    if (places.empty() || places.back().first->op != node.op)
      op_ns = launches_ns(graph.nodes().subspan(i));
    places.emplace_back(&node, step.size());
    const double repeats = node.action->repeats;
    step.push_back(
        activity_of(*node.op, *node.action, node.duration_ns / repeats, op_ns / repeats, machine));
    step.back().repeats = repeats;
    policy.interleaves |= repeats > 1;  // in truth it alternates with its neighbours
  }
  step.push_back({idle_ns});
  hide_transfers(step, busy_ns - schedule.step_ns());

  const PowerModel model(*machine.gpu, machine.family());
  const GovernorResult governed = govern(step, model, policy);
  double compute_ns = 0;
  double slowed_ns = 0;
  for (const auto& [node, place] : places) {
    const double stretch = governed.stretches[place];
    compute_ns += node->resource == Resource::kCompute ? node->duration_ns : 0;
    node->duration_ns *= stretch;
    slowed_ns += node->resource == Resource::kCompute ? node->duration_ns : 0;
    node->uncertainty += std::abs(std::log(stretch)) / 3;
  }
  if (any_in(governed.stretches, [](double stretch) { return stretch != 1; })) schedule.run(graph);
  const double idle_w = 1e9 * model.cost_at({1}, governed.clock).energy_j;
  return PowerState{compute_ns > 0 ? slowed_ns / compute_ns : 1,
                    governed.energy_j - idle_w * governed.time_ns / 1e9,
                    idle_w,
                    governed.clock * machine.gpu->boost_mhz,
                    governed.peak_c,
                    governed.is_throttled,
                    std::max(governed.min_w, policy.power_limit_w.value_or(machine.gpu->tdp_w))};
}

}  // namespace ridgeline
