#include "machine/simulator/replayed_step.h"

#include <cmath>

#include "base/lists.h"
#include "base/numbers.h"
#include "machine/simulator/replayed_idle.h"
#include "machine/simulator/time_splitter.h"

namespace ridgeline {
namespace {

std::string_view name_of(const Node& node) {
  if (node.lane == Lane::kLoaderWorkers) return "loader workers";
  return node.op->name;
}

}  // namespace

TimeSplit split_time(const Replay& replay) {
  const Schedule& schedule = replay.schedule();
  // Absurd shapes can predict more time than whole nanoseconds hold.
  const auto whole_ns = [](double ns) { return std::llround(std::clamp(ns, 0.0, 1e18)); };
  std::vector<std::pair<Span, Resource>> kernels;
  int64_t end_ns = 0;
  for (uint32_t step = 0; step < schedule.steps(); ++step) {
    for (uint32_t i = 0; i < replay.graph().size(); ++i) {
      const Node& node = replay.graph()[i];
      if (!is_gpu_work(node)) continue;
      const Schedule::Slot& slot = schedule.at(step, i);
      kernels.push_back({{whole_ns(slot.start_ns), whole_ns(slot.end_ns)}, node.resource});
      // The last step has no next one to overlap it, so the one before is measured.
      if (step + 1 < schedule.steps()) end_ns = std::max(end_ns, kernels.back().first.end_ns);
    }
  }
  std::stable_sort(kernels.begin(), kernels.end(),
                   [](auto& a, auto& b) { return a.first.start_ns < b.first.start_ns; });
  TimeSplitter splitter({end_ns - whole_ns(schedule.step_ns()), end_ns});
  for (const auto& [span, resource] : kernels) splitter.add(span, resource);
  TimeSplit split = splitter.split(1);
  split.idle_ms += replay.paused_ms();
  return split;
}

std::vector<PathStretch> trace_critical_path(const Replay& replay) {
  std::vector<PathStretch> path;
  for (const Schedule::Link& link : replay.schedule().critical_path()) {
    const Node& node = replay.graph()[link.node];
    const bool continues = link.wait == Wait::kHostOrder || link.wait == Wait::kStreamOrder;
    if (path.empty() || !continues) {
      const char* lane = node.lane == Lane::kHost     ? "host"
                         : node.lane == Lane::kStream ? "gpu"
                                                      : "loader";
      path.push_back({lane, std::string(wait_name(link.wait)), std::string(name_of(node))});
    }
    path.back().last_op = name_of(node);
    path.back().time_ms += link.time_ns / kNsPerMs;
  }
  if (replay.paused_ms() > 0)
    path.push_back({"host", "pause", "between steps", "between steps", replay.paused_ms()});
  return path;
}

}  // namespace ridgeline
