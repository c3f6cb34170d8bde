#include "analysis/real_time.h"

#include <cmath>

#include "analysis/real_idle.h"
#include "analysis/time_splitter.h"
#include "analysis/warnings.h"
#include "base/lists.h"
#include "base/numbers.h"
#include "changes/editing.h"

namespace ridgeline {
namespace {

bool is_kernel(const Node& node) {
  return node.lane == Lane::kStream && node.action->kind == Action::Kind::kLaunch;
}

std::string_view name_of(const Node& node) {
  if (node.lane == Lane::kLoaderWorkers) return "loader workers";
  return node.op->name;
}

bool is_thin(const Workload& workload) {
  constexpr size_t kFewKernels = 10;
  const Steps& steps = workload.steps;
  if (steps.source != StepSource::kLaunchPattern && steps.source != StepSource::kWholeTrace)
    return false;
  const auto [shortest, longest] = std::minmax_element(
      steps.list.begin(), steps.list.end(),
      [](auto& a, auto& b) { return a.host.duration_ns() < b.host.duration_ns(); });
  return workload.launched.size() < kFewKernels ||
         (steps.list.size() < 4 && longest->host.duration_ns() > 10 * shortest->host.duration_ns());
}

/// The step with every action that passes the test taken out.
template <typename Test>
double step_ms_without(Program program, const Machine& machine, Test test) {
  for (Op& op : program.ops) {
    std::vector<Action> kept;
    std::copy_if(op.actions.begin(), op.actions.end(), std::back_inserter(kept),
                 [&](const Action& action) { return !test(op, action); });
    op.actions = std::move(kept);
  }
  return Replay(program, machine).step_ms();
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
  return splitter.split(1);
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
  return path;
}

VerdictEvidence gather_evidence(const Program& program, const Replay& replay,
                                const Machine& machine, const Workload& workload) {
  VerdictEvidence evidence{
      .time = split_time(replay),
      .is_one_step = workload.steps.list.size() == 1 && !workload.served.is_server(),
      .is_thin = is_thin(workload),
      .misses_kernels = misses_kernels(workload),
      .misses_launches = !any_in(workload.timeline.gpu,
                                 [](const GpuEvent& event) { return event.launch != kNone; })};
  evidence.kernels = static_cast<double>(std::count_if(
      replay.graph().nodes().begin(), replay.graph().nodes().end(), [](const Node& node) {
        return is_kernel(node) && node.action->gpu_kind == GpuKind::kKernel;
      }));
  if (!is_large_part(evidence.time.idle_ms, evidence.time)) return evidence;

  // A suspect is the cause if the step gains half of its idle time without it.
  double shortest_ms = replay.step_ms() - evidence.time.idle_ms / 2;
  const Op* culprit = nullptr;
  Program fed = program;
  fed.batch_period_ns = 0;
  const auto suspect = [&](HostLimit limit, const Program& from, auto test) {
    const double step_ms = step_ms_without(from, machine, test);
    if (step_ms >= shortest_ms) return;
    shortest_ms = step_ms;
    evidence.host_limit = limit;
    double most_ns = -1;
    for (const Op& op : program.ops) {
      for (const Action& action : op.actions) {
        if (!test(op, action) || action.host_ns <= most_ns) continue;
        most_ns = action.host_ns;
        culprit = &op;
      }
    }
  };
  suspect(HostLimit::kInput, fed,
          [](const Op&, const Action& a) { return a.kind == Action::Kind::kLoad; });
  const auto first_kernel = std::find_if(program.ops.begin(), program.ops.end(),
                                         [](const Op& op) { return op.launches(); });
  const auto is_at_edge = [&](const Op& op) {
    return &op <= std::to_address(first_kernel) || &op == &program.ops.back();
  };
  suspect(HostLimit::kWorkInStep, program,
          [](const Op&, const Action& a) { return a.kind == Action::Kind::kOwnWork; });
  if (evidence.host_limit == HostLimit::kWorkInStep && !evidence.is_one_step &&
      is_at_edge(*culprit))
    evidence.host_limit = HostLimit::kWorkBetweenSteps;
  suspect(HostLimit::kSync, program, [](const Op& op, const Action& a) {
    return a.kind == Action::Kind::kSync && !uploads(op) && !op.has(Action::Kind::kAllocate);
  });
  suspect(HostLimit::kPageableCopy, program, [](const Op& op, const Action& a) {
    return a.kind == Action::Kind::kSync && uploads(op);
  });
  suspect(HostLimit::kAllocation, program, [](const Op& op, const Action& a) {
    return op.has(Action::Kind::kAllocate) &&
           (a.kind == Action::Kind::kAllocate || a.kind == Action::Kind::kSync);
  });
  if (culprit != nullptr) evidence.culprit = describe_place(*culprit, workload.timeline);
  return evidence;
}

}  // namespace ridgeline
