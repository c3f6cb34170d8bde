#include <fmt/core.h>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/units.h"
#include "job/editing.h"
#include "job/replanning.h"
#include "report/diagnoses/cause.h"
#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::launches {
namespace {

bool is_dispatch(const Op& op, const Action& action) {
  return (action.kind == Action::Kind::kGlue || action.kind == Action::Kind::kLaunch) &&
         !is_replanned(op);
}

double dispatch_ns(const Op& op) {
  return sum_over(op.actions, [&](const Action& action) {
    return is_dispatch(op, action) ? action.host_ns : 0;
  });
}

double eager_kernels(const Op& op) {
  return static_cast<double>(std::ranges::count_if(op.actions, [](const Action& action) {
    return action.kind == Action::Kind::kLaunch && action.gpu_kind == GpuKind::kKernel &&
           !action.in_graph;
  }));
}

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  const auto is_eager = [](const Op& op) { return op.launches() && !op.is_in_graph(); };
  if (!any_in(job.program.ops, is_eager) || job.facts.misses_launches) return std::nullopt;
  const double kernels = sum_over(job.program.ops, eager_kernels);
  Program instant = job.program;
  for (size_t i = 0; i < instant.ops.size(); ++i) {
    for (Action& action : instant.ops[i].actions) {
      // A launch that takes no time at all would be one inside a graph.
      if (is_dispatch(job.program.ops[i], action)) action.host_ns = std::min(action.host_ns, 1.0);
    }
  }
  return Symptom{
      .cost_ms = saving_ms(job, replay, instant),
      .evidence = fmt::format("the host takes {} per step to launch {}, and the GPU waits for it",
                              format_ms(sum_over(job.program.ops, dispatch_ns) / kNsPerMs),
                              kernels > 0 ? format_count(kernels, "kernel") : "its copies"),
      .place = costliest_place(job.program, dispatch_ns),
      .how = HowTo(
          AdviceKind::kLaunchLess,
          "Launch fewer and larger kernels: capture a CUDA graph, compile, or raise the batch.")};
}

}  // namespace

const Detector kDetector{"launches", detect};

}  // namespace ridgeline::diagnoses::launches
