#include "frontends/config/transformer_job.h"

#include "machine/cost/kernel_time.h"
#include "predict/parallel/scale_out.h"

namespace ridgeline {

Job job_of(const Transformer& model, const TransformerStep& step, const Machine& machine,
           bool uses_graphs) {
  constexpr double kLatencyNs = 3000;
  constexpr double kKernelGapNs = 1400;
  constexpr double kOpsForEachKernel = 1.6;  // with the views and the Python between them
  constexpr double kOpsForEachCollective = 4;
  constexpr double kOpsForEachRequest = 15;  // to sample its token, and schedule it again
  constexpr double kOpsForEachPromptToken =
      1.8;  // to tokenise it, and give it a place in the cache
  Program program{
      .latencies = {kLatencyNs, kKernelGapNs, machine.constants.graph_gap_ns, kLatencyNs},
      .streams = 1};
  const double op_host_ns = machine.constants.eager_op_host_ns * machine.family().host_slowness;
  for (const auto& [name, work, is_recomputed] : work_of(model, step)) {
    const Pass pass = work.op_class == OpClass::kOptimizer ? Pass::kOptimizer
                      : work.is_backward || is_recomputed  ? Pass::kBackward
                                                           : Pass::kForward;
    const bool communicates = work.op_class == OpClass::kCommunication;
    if (communicates) {
      program.ops.push_back(tensor_reduction({.pass = pass}, work.reads[0].bytes(), 0));
    } else {
      const auto shared = std::make_shared<const Work>(work);
      const Action launch{.kind = Action::Kind::kLaunch,
                          .name = name,
                          .traits = {work.op_class, work.dtype},
                          .gpu_ns = kernel_time_ns(work, 1, *machine.gpu, machine.constants),
                          .uncertainty = kUnrecordedUncertainty};
      program.ops.push_back({.name = name,
                             .pass = pass,
                             .actions = {launch},
                             .work = shared,
                             .measured_work = shared,
                             .stores_gradient = work.is_backward && work.writes[0].is_weight});
    }
    Action& launch = program.ops.back().actions[0];
    launch.in_graph = uses_graphs;
    if (!uses_graphs || program.ops.size() == 1)
      launch.host_ns = op_host_ns * (communicates ? kOpsForEachCollective : kOpsForEachKernel);
  }
  if (step.mode >= TransformerStep::Mode::kPrefill && !uses_graphs) {
    program.ops.back().actions.push_back({Action::Kind::kSync, 0, kEveryStream});
    program.ops.back().actions.push_back(
        {Action::Kind::kOwnWork,
         step.batch *
             (kOpsForEachRequest + (step.mode == TransformerStep::Mode::kPrefill
                                        ? step.length * kOpsForEachPromptToken
                                        : 0)) *
             op_host_ns});
  }
  return {std::move(program), machine};
}

}  // namespace ridgeline
