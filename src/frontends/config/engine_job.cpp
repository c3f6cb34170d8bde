#include "frontends/config/engine_job.h"

#include "job/editing.h"
#include "job/gradients.h"
#include "job/transformer/blocks.h"
#include "machine/hardware/rates.h"

namespace ridgeline {
namespace {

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
    const auto work = std::make_shared<Work>(named.work);
    if (work->op_class == OpClass::kGemm) work->dtype = arithmetic_of(*work);
    const Action launch{.kind = Action::Kind::kLaunch,
                        .name = named.name,
                        .traits = {work->op_class, work->dtype},
                        .gpu_ns = kernels_.time_ns(*work) * platform_.kernel_scale};
    return {.name = named.name, .actions = {launch}, .work = work, .measured_work = work};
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
    const double copies = sent.product.batch;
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
    double time_ns = kernels_.collective_ns(op, bytes, group);
    // A split sequence is gathered and scattered again. So are the gradients of a context's keys.
    if (op == Collective::kAllReduce ? step_.splits_sequence
                                     : op == Collective::kAllGather && named.work.is_backward)
      time_ns = 2 * kernels_.collective_ns(Collective::kAllGather, bytes, group);
    if (trains() && op != Collective::kAllToAll && group.nodes == 1)
      time_ns *= costs_.exposed_share;
    return collective_op({}, {op}, bytes, time_ns, 0);
  }

  double host_ns(const NamedWork& named) const {
    constexpr double kOpsForEachCollective = 4;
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

}  // namespace ridgeline
