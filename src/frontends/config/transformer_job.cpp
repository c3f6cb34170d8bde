#include "frontends/config/transformer_job.h"

#include "base/lists.h"
#include "job/editing.h"
#include "job/gradients.h"
#include "job/transformer/blocks.h"
#include "machine/cost/kernel_time.h"
#include "machine/hardware/rates.h"

namespace ridgeline {
namespace {

constexpr double kOpsForEachCollective = 4;

Op kernel_op(std::string_view name, Work given, double time_ns) {
  const auto work = std::make_shared<const Work>(std::move(given));
  const Action launch{.kind = Action::Kind::kLaunch,
                      .name = name,
                      .traits = {work->op_class, work->dtype},
                      .gpu_ns = time_ns};
  return {.name = name, .actions = {launch}, .work = work, .measured_work = work};
}

class EngineProgram {
 public:
  EngineProgram(const TransformerStep& step, const Platform& platform)
      : step_(step), platform_(platform), costs_(platform.costs), kernels_(platform.kernels()) {}

  Op op_of(const NamedWork& named, Pass pass) const {
    Op op = named.work.op_class == OpClass::kCommunication ? exchange(named) : kernel(named);
    op.pass = pass;
    op.is_recomputed = named.is_recomputed;
    op.actions[0].host_ns = host_ns(named) * platform_.host_scale;
    return op;
  }

 private:
  bool trains() const { return step_.mode == TransformerStep::Mode::kTrain; }

  Op kernel(const NamedWork& named) const {
    Work work = named.work;
    if (work.op_class == OpClass::kGemm) work.dtype = arithmetic_of(work);
    return kernel_op(named.name, work, kernels_.time_ns(work) * platform_.kernel_scale);
  }

  /// A GPU unpacks a type that it lacks. One that has fp4 multiplies it by fp8 inputs too.
  Dtype arithmetic_of(const Work& work) const {
    const Gpu& gpu = *platform_.machine.gpu;
    if (tensor_flop_per_ns(gpu, work.dtype) == 0 && element_bytes(work.dtype) < 2)
      return activation_type(step_);
    const bool is_packed = work.reads[1].dtype == Dtype::kFp4 && work.dtype != Dtype::kFp4;
    return is_packed && !trains() && gpu.fp4_tflops > 0 ? Dtype::kFp8 : work.dtype;
  }

  /// A token goes once to a node, or within one to a GPU, however many of its experts are there.
  static double distinct_share(const Work& sent, Group group) {
    const double copies = sent.matmul.batch;
    return experts_reached(group.nodes > 1 ? group.nodes : group.gpus, copies) / copies;
  }

  Op exchange(const NamedWork& named) const {
    const Collective op = *collective_in(named.name);
    const Cluster& cluster = platform_.cluster;
    const double ways = step_.tensor_ways;
    const Group group =
        op == Collective::kAllReduce ? group_on(cluster, ways)
        : op == Collective::kAllGather
            ? group_on(cluster, step_.context_ways, ways)
            : group_on(cluster, step_.expert_ways, std::max(1.0, ways / step_.expert_ways));
    const double bytes = named.work.reads[0].bytes() *
                         (op == Collective::kAllToAll ? distinct_share(named.work, group) : 1);
    // A split sequence is gathered and scattered again. So are the gradients of a context's keys.
    const bool is_twofold = op == Collective::kAllReduce
                                ? step_.splits_sequence
                                : op == Collective::kAllGather && named.work.is_backward;
    const double time_ns = (is_twofold ? 2 : 1) *
                           platform_.layer_collective_ns(is_twofold ? Collective::kAllGather : op,
                                                         bytes, group, trains());
    return collective_op({}, {op}, bytes, time_ns, 0);
  }

  double host_ns(const NamedWork& named) const {
    if (!trains()) return step_.batch > 0 ? costs_.prompt_op_host_ns : 0;
    if (named.name == "combine") return costs_.routing_host_ns / 2;
    const bool communicates = named.work.op_class == OpClass::kCommunication;
    return costs_.op_host_ns * (communicates ? kOpsForEachCollective : 1);
  }

  const TransformerStep& step_;
  const Platform& platform_;
  const EngineCosts& costs_;
  EngineKernels kernels_;
};

}  // namespace

Job job_of(const std::vector<Block>& blocks, const TransformerStep& step,
           const Platform& platform) {
  const EngineProgram builder(step, platform);
  Program program{.streams = 1};
  for (const Block& block : blocks) {
    for (const NamedWork& named : block.forward)
      repeat(program.ops.emplace_back(builder.op_of(named, Pass::kForward)), block.count);
    for (const NamedWork& named : block.backward)
      repeat(program.ops.emplace_back(builder.op_of(named, Pass::kBackward)), block.count);
  }
  if (serves(platform.engine)) {
    const EngineCosts& costs = platform.costs;
    program.ops.back().actions.push_back(
        {.kind = Action::Kind::kStall,
         .host_ns = platform.min_pass_ns,
         .gpu_ns = costs.scheduling_ns +
                   (step.batch + step.piggybacked.requests) * costs.bookkeeping_ns});
  }
  return {std::move(program), platform.machine};
}

Job eager_job_of(const Transformer& model, const TransformerStep& step, const Platform& platform,
                 bool uses_graphs) {
  constexpr double kOpsForEachKernel = 1.6;       // with the views and the Python between them
  constexpr double kOpsForEachRequest = 15;       // to sample its token, and schedule it again
  constexpr double kOpsForEachPromptToken = 1.8;  // to tokenise it, and find room in the cache
  const Machine& machine = platform.machine;
  const Group group = group_on(platform.cluster, step.tensor_ways);
  const double op_host_ns = machine.constants.eager_op_host_ns * machine.family().host_slowness;
  Program program{
      .latencies = {kLaunchLatencyNs, kKernelGapNs, machine.constants.graph_gap_ns, kWakeNs},
      .streams = 1};
  for (const NamedWork& named : work_of(model, step)) {
    const Work& work = named.work;
    const bool reduces = work.op_class == OpClass::kCommunication;
    const double bytes = work.reads[0].bytes();
    program.ops.push_back(
        reduces ? collective_op(
                      {}, {}, bytes,
                      platform.layer_collective_ns(Collective::kAllReduce, bytes, group, false), 0)
                : kernel_op(named.name, work,
                            kernel_time_ns(work, 1, *machine.gpu, machine.constants)));
    Action& launch = program.ops.back().actions[0];
    launch.uncertainty = std::max(launch.uncertainty, kUnrecordedUncertainty);
    launch.in_graph = uses_graphs;
    if (!uses_graphs || program.ops.size() == 1)
      launch.host_ns = op_host_ns * (reduces ? kOpsForEachCollective : kOpsForEachKernel);
  }
  if (step.mode >= TransformerStep::Mode::kPrefill && !uses_graphs) {
    const double prompt_tokens = step.mode == TransformerStep::Mode::kPrefill ? step.length : 0;
    const double ops = step.batch * (kOpsForEachRequest + prompt_tokens * kOpsForEachPromptToken);
    append(program.ops.back().actions,
           {{Action::Kind::kSync, 0, kEveryStream}, {Action::Kind::kOwnWork, ops * op_host_ns}});
  }
  return {std::move(program), machine};
}

}  // namespace ridgeline
