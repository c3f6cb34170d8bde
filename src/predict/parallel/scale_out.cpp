#include "predict/parallel/scale_out.h"

#include <fmt/core.h>

#include <cmath>
#include <map>
#include <utility>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "job/editing.h"
#include "job/gradients.h"
#include "machine/cost/engines.h"
#include "machine/simulator/replay.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

using enum Layout::Axis;

constexpr uint32_t kTensorGroup = 1U + kTensor;
constexpr double kBucketBytes = 25 * kBytesPerMib;
constexpr double kShardUnits = 32;  // as if each of so many layers were wrapped

bool is_forward_linear(const Op& op) {
  return op.pass == Pass::kForward && op.is(OpClass::kGemm) && op.work->reads[1].is_weight;
}

bool is_forward_layer(const Op& op) {
  return is_forward_linear(op) || (op.pass == Pass::kForward && op.is(OpClass::kConvolution));
}

/// What passes from layer to layer: the commonest input of a linear layer or a convolution.
Operand residual_of(const Program& program) {
  std::map<double, std::pair<int, Operand>> counts;
  for (const Op& op : program.ops) {
    if (!is_forward_layer(op)) continue;
    auto& [count, operand] = counts[op.work->reads[0].elements];
    ++count;
    operand = op.work->reads[0];
  }
  if (counts.empty())
    throw Error(
        "tensor and pipeline parallelism need the shapes of the model's layers. Record with "
        "record_shapes=True and no graphs, or give --model.");
  return std::max_element(counts.begin(), counts.end(),
                          [](auto& a, auto& b) { return a.second.first < b.second.first; })
      ->second.second;
}

bool attends(const Op& op) {
  return op.is(OpClass::kAttention) ||
         (op.is(OpClass::kSoftmax) && !contains(op.name, "log_softmax"));
}

/// Of any attention, fused or as a batch of products. 0 if no shape says. Its shape counts heads
/// times samples, and the linear layers that feed it count the tokens of all samples.
double max_heads(const Program& program) {
  constexpr size_t kProjections = 3;
  std::vector<double> rows;
  double heads = 0;
  for (const Op& op : program.ops) {
    const Product& product = op.work->product;
    if (op.pass != Pass::kForward) continue;
    if (op.is(OpClass::kAttention) || (op.is(OpClass::kGemm) && product.batch > 1)) {
      const auto recent = std::span(rows).last(std::min(rows.size(), kProjections));
      // A server's requests have lengths of their own, which one shape does not give.
      const double samples = recent.empty() || !program.serving.engine.empty()
                                 ? 1
                                 : std::max(1.0, share(std::ranges::min(recent), product.m));
      heads = std::max(heads, std::ceil(product.batch / samples - 1e-6));
    } else if (is_forward_linear(op)) {
      rows.push_back(product.m);
    }
  }
  return heads;
}

/// A transformer is cut between its blocks, and any other model between layers with weights.
double max_stages(const Program& program) {
  constexpr ptrdiff_t kMaxLayersInBlock = 10;
  const ptrdiff_t layers = std::ranges::count_if(program.ops, is_forward_layer);
  const ptrdiff_t blocks = std::ranges::count_if(
      program.ops, [](const Op& op) { return op.pass == Pass::kForward && attends(op); });
  return static_cast<double>(blocks * kMaxLayersInBlock >= layers ? std::min(blocks, layers)
                                                                  : layers);
}

Exchange exchange_of(Collective op, const Layout& layout, Layout::Axis axis,
                     Dtype dtype = Dtype::kUnknown) {
  return {op, dtype, 1U + axis, static_cast<uint32_t>(layout.sizes[axis])};
}

/// Times the reductions of tensor parallelism. Recorded collectives keep their measured time, times
/// what the model gives for the larger group.
void regroup(Program& program, const Layout& layout, const Machine& machine) {
  for (Op& op : program.ops) {
    for (Action& action : op.actions) {
      if (action.exchange.group == kTensorGroup)
        action.gpu_ns = layout.collective_ns(action.exchange.op, action.bytes, kTensor, machine);
      if (action.kind != Action::Kind::kLaunch ||
          action.traits.op_class != OpClass::kCommunication ||
          action.exchange.ranks != program.world_size || program.world_size < 2)
        continue;
      const Layout recorded{.sizes = {1, static_cast<double>(program.world_size), 1}};
      const double bytes = action.bytes > 0 ? action.bytes : kBucketBytes;
      action.gpu_ns *= layout.collective_ns(action.exchange.op, bytes, kData, machine) /
                       recorded.collective_ns(action.exchange.op, bytes, kData, machine);
      action.uncertainty = kBlindUncertainty;
    }
  }
}

/// Each part of the model is gathered while the part before it runs, in both passes.
void gather_shards(Program& program, double bytes, const Layout& layout, const Machine& machine) {
  const uint16_t main = program.main_stream();
  const uint16_t side = program.add_stream();
  const uint32_t event = program.events++;
  const double unit_ns =
      layout.collective_ns(Collective::kAllGather, bytes / kShardUnits, kData, machine);
  const auto gather = [&](const Op& like) {
    Op op = collective_op(like, exchange_of(Collective::kAllGather, layout, kData),
                          bytes / kShardUnits, unit_ns, side);
    op.actions.insert(
        op.actions.begin(),
        {{Action::Kind::kRecord, program.host_ns(kShardUnitHostNs, like.pass), side, event},
         {Action::Kind::kStreamWait, 0, main, event},
         {Action::Kind::kRecord, 0, main, event},
         {Action::Kind::kStreamWait, 0, side, event}});
    return op;
  };
  std::array<double, 3> pass_ops{};
  for (const Op& op : program.ops) ++pass_ops[static_cast<size_t>(op.pass)];
  std::array<double, 3> owed{1, 0, 0};  // the very first has nothing to hide behind
  std::vector<Op> ops;
  for (Op& op : program.ops) {
    const auto pass = static_cast<size_t>(op.pass);
    if (op.pass != Pass::kOptimizer) owed[pass] += kShardUnits / pass_ops[pass];
    for (; owed[pass] >= 1; --owed[pass]) ops.push_back(gather(op));
    ops.push_back(std::move(op));
  }
  program.ops = std::move(ops);
}

/// Time on the main stream that is lost to communication, though no bytes move in it.
Op delay(const Op& like, std::string_view name, double time_ns, uint16_t main) {
  Op op = collective_op(like, {}, 0, time_ns, main);
  op.name = op.actions[0].name = name;
  op.actions[0].gap_ns = 0;
  return op;
}

/// A collective on a new side stream takes SMs and bandwidth from the kernels beside it.
void charge_overlap(Program& program, uint16_t main, uint16_t first_side, double cost) {
  for (Op& op : program.ops) {
    const auto launch = std::ranges::find(op.actions, Action::Kind::kLaunch, &Action::kind);
    if (launch == op.actions.end() || launch->stream < first_side) continue;
    Action beside =
        delay(op, "kernels slowed by a collective", cost * launch->gpu_ns, main).actions[0];
    op.actions.insert(launch + 1, beside);
  }
}

/// A stage runs its share of the layers for each microbatch, passes each on, and idles while the
/// pipeline fills and drains.
void add_pipeline(Program& program, const Layout& layout, const Machine& machine) {
  const double stages = layout.sizes[kPipeline];
  const double bytes = stages > 1 ? residual_of(program).bytes() / layout.sizes[kTensor] : 0;
  for (Op& op : program.ops) repeat(op, 1 / stages);
  if (stages == 1) return;
  if (const double layers = max_stages(program); stages > layers)
    throw Error(fmt::format(
        "a pipeline of {:.0f} stages needs as many layers, and the step has {:.0f}. Give fewer.",
        stages, layers));
  const double send_ns = layout.collective_ns(Collective::kSendRecv, bytes, kPipeline, machine);
  program.ops.insert(
      program.ops.begin(),
      collective_op(program.ops.front(), exchange_of(Collective::kSendRecv, layout, kPipeline),
                    bytes, (program.trains() ? 2 : 1) * layout.chunks * send_ns,
                    program.main_stream()));
}

}  // namespace

Op tensor_reduction(const Op& like, double bytes, uint16_t stream) {
  return collective_op(like, {.group = kTensorGroup}, bytes, 0, stream);
}

void split_tensors(Program& program, const Layout& layout) {
  const double ways = layout.sizes[kTensor];
  if (ways == 1) return;
  const Operand residual = residual_of(program);
  if (!any_in(program.ops, attends))
    throw Error(
        "tensor parallelism is predicted only for transformers, and this trace has no attention.");

  if (const double heads = max_heads(program); heads > 0 && ways > heads)
    throw Error(fmt::format(
        "attention cannot be split {:.0f} ways: it has {:.0f} heads. Give fewer.", ways, heads));

  if (!program.serving.engine.empty() && any_in(program.ops, [](const Op& op) {
        return op.work->op_class == OpClass::kCommunication;
      }))
    throw Error(
        "this server splits its model already. For another split, use `ridgeline estimate "
        "transformer`.");
  program.tensor_ways = ways;
  const uint16_t main = program.main_stream();
  bool has_attended = false;
  std::vector<Op> ops;
  for (Op& op : program.ops) {
    const bool ends_layer = attends(op) && !std::exchange(has_attended, true);
    if (op.is(OpClass::kGemm) && op.work->reads[1].is_weight) has_attended = false;
    // Norms and residual sums are repeated on every GPU.
    const bool is_repeated = !is_matrix_class(op.work->op_class) &&
                             op.work->elements() <= residual.elements &&
                             op.pass != Pass::kOptimizer && !op.stores_gradient;
    if (op.work->is_modelled() && !is_repeated) {
      Work& work = op.edit_work();
      for (std::vector<Operand>* operands : {&work.reads, &work.writes}) {
        for (Operand& operand : *operands) operand.elements /= ways;
      }
      work.flop /= ways;
      Product& product = work.product;
      (product.batch >= ways && work.experts == 1       ? product.batch
       : product.k > product.n && product.k > product.m ? product.k
                                                        : product.n) /= ways;
    }
    ops.push_back(std::move(op));
    // One for the attention and one for the feed-forward part. Both block the stream, so where is
    // no matter.
    for (int i = 0; ends_layer && i < 2; ++i)
      ops.push_back(tensor_reduction(ops.back(), residual.bytes(), main));
  }
  program.ops = std::move(ops);
}

void scale_out(Program& program, const Layout& layout, const Machine& machine) {
  const double replicas = layout.sizes[kData];
  const double stages = layout.sizes[kPipeline];
  Reductions recorded = find_reductions(program);
  const bool keeps_recorded = !recorded.launches.empty() && layout.gpus() == replicas &&
                              replicas > 1 && !layout.is_sharded && layout.microbatches == 1;
  const double bytes =
      (gradient_bytes(program) > 0 ? gradient_bytes(program) : recorded.bytes) / stages;
  if (!keeps_recorded) remove_reductions(program, recorded);
  regroup(program, layout, machine);
  const bool reduces =
      replicas > 1 &&
      any_in(program.ops, [](const Op& op) { return op.pass == Pass::kBackward; }) &&
      !keeps_recorded;
  if (layout.is_sharded && replicas > 1 && !reduces)
    throw Error(
        "sharding is predicted only for training, and this step has no backward pass. Leave out "
        "--sharded.");
  if (reduces && bytes == 0)
    throw Error(
        "the size of the gradients is unknown. Record with record_shapes=True and no graphs.");

  add_pipeline(program, layout, machine);
  const EngineCosts costs = costs_of(Engine::kFsdp);
  const uint16_t main = program.main_stream();
  const auto reduce = [&](Collective op, double bucket_bytes) {
    reduce_in_buckets(program, exchange_of(op, layout, kData), bytes, bucket_bytes,
                      [&](double size) { return layout.collective_ns(op, size, kData, machine); });
  };
  const uint16_t first_side = program.streams;
  // Sharded gradients are scattered for every microbatch. Whole ones are reduced for the last.
  if (reduces && layout.is_sharded) {
    gather_shards(program, bytes, layout, machine);
    reduce(Collective::kReduceScatter, bytes / kShardUnits);
    charge_overlap(program, main, first_side, costs.overlap_cost);
    for (Op& op : program.ops) {
      for (Action& action : op.actions)
        action.repeats /= op.pass == Pass::kOptimizer ? replicas : 1;
    }
  }
  const double bubble = (stages - 1) / layout.chunks;
  const std::vector<Op> earlier = repeated_passes(program, layout.microbatches - 1);
  std::vector<Op> waits = repeated_passes(program, bubble);
  for (Op& op : waits) {
    op.name = "pipeline bubble";
    for (Action& action : op.actions) action.is_bubble = true;
  }
  if (reduces && !layout.is_sharded) {
    reduce(Collective::kAllReduce, kBucketBytes);
    charge_overlap(program, main, first_side, costs.overlap_cost);
  }
  append(waits, earlier);
  program.ops.insert(program.ops.begin(), waits.begin(), waits.end());
  const double straggling_share =
      straggling(layout.gpus(), costs) - straggling(program.world_size, costs);
  if (program.trains() && straggling_share > 0)
    program.ops.push_back(delay(program.ops.back(), "waiting for the slowest node",
                                straggling_share * Replay(program, machine).step_ms() * kNsPerMs,
                                main));
}

}  // namespace ridgeline
