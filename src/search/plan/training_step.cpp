#include "search/plan/training_step.h"

#include <cmath>

#include "base/lists.h"
#include "base/numbers.h"
#include "job/memory/fit.h"
#include "machine/hardware/rates.h"
#include "machine/simulator/replay.h"

namespace ridgeline {
namespace {

constexpr double kBuffersMib = 1024;  // of NCCL and cuBLAS
// The shares of the room between which retries go from unlikely to likely.
constexpr Range kRetryingFullness{0.82, 0.92};
constexpr double kBucketBytes = 25 * kBytesPerMib;
constexpr double kMaxSharedNodes = 64;  // that nanotron was measured on
constexpr double kHostSharpness = 6;
constexpr double kOverlapSharpness = 4;

/// The layers of the stage that has the head, and of the fullest of the others.
struct Cut {
  double last = 0;
  double others = 0;
};
/// Layers are shared out evenly if they can be, and otherwise so that the stages take as long.
Cut cut_layers(double layers, const TrainingLayout& layout, double head_in_layers, Engine engine) {
  const double stages = layout.pipeline;
  if (stages == 1) return {layers, 0};
  if (engine != Engine::kNanotron && std::fmod(layers, stages * layout.chunks) == 0)
    return {layers / stages, layers / stages};
  const double fair = std::max(0.0, (layers + head_in_layers) / stages - head_in_layers);
  const auto cut = [&](double last) {
    return Cut{last, std::ceil((layers - last) / (stages - 1))};
  };
  const auto longest = [&](Cut one) { return std::max(one.last + head_in_layers, one.others); };
  const Cut fewer = cut(std::floor(fair));
  const Cut more = cut(std::ceil(fair));
  return longest(fewer) < longest(more) ? fewer : more;
}

}  // namespace

/// One stage of the pipeline, or the whole model if there is none, with its share of the state.
class TrainingSteps::Stage {
 public:
  Stage(const TrainingSteps& steps, const TrainingLayout& layout, const Microbatch& microbatch,
        double layers, bool is_last)
      : steps_(steps),
        layout_(layout),
        microbatch_(microbatch),
        costs_(steps.platform_.costs),
        engine_(steps.platform_.engine),
        layers_(layers),
        is_last_(is_last),
        expert_peers_(layout.peers() * layout.tensor / std::max(layout.tensor, layout.expert)),
        shards_(layout.zero > 0 ? layout.shard_gpus : 1),
        expert_shards_(std::max(1.0, shards_ * expert_peers_ / layout.peers())),
        // A pipeline gathers its weights once, and keeps them and their gradients for the step.
        zero_(layout.pipeline > 1 ? std::min(1.0, layout.zero) : layout.zero) {
    // With tied weights the first stage has a copy of the head's.
    ends_ =
        is_last || microbatch.embedding.dense_bytes == 0 ? microbatch.head : microbatch.embedding;
    if (layout.pipeline > 1) return;
    ends_.dense_parameters += microbatch.embedding.dense_parameters;
    ends_.dense_bytes += microbatch.embedding.dense_bytes;
  }

  MemoryUse memory() const {
    const TrainingRequest& request = steps_.request_;
    const ShardSizes& layer = microbatch_.layer;
    const double trained =
        held(&ShardSizes::dense_parameters, &ShardSizes::expert_parameters, false);
    const double own = held(&ShardSizes::dense_parameters, &ShardSizes::expert_parameters, true);
    double weights = held(&ShardSizes::dense_bytes, &ShardSizes::expert_bytes, zero_ == 3);
    double gradients = kept_gradient_bytes() * (zero_ >= 2 ? own : trained);
    // Sharded, the fp32 master is the only lasting copy. One layer is gathered ahead of another.
    if (zero_ == 3 && request.has_fp32_state && request.lora_rank == 0) weights = 0;
    if (zero_ == 3) weights += ends_.dense_bytes + 2 * (layer.dense_bytes + layer.expert_bytes);
    if (zero_ >= 2 && shards_ > 1)
      gradients += 2 * (ends_.dense_parameters + layer.dense_parameters + layer.expert_parameters);
    const double master = request.has_fp32_state ? 4 * own : 0;
    const double moments = (request.has_fp32_state ? 8 : 4) * own;
    const double logits = is_last_ ? layout_.microbatch * request.length / layout_.context *
                                         request.model.vocabulary / layout_.tensor
                                   : 0;
    const double activations = costs_.saving_stretch * (under_way() * layers_ * layer.saved_bytes +
                                                        microbatch_.recomputed_bytes) +
                               costs_.logit_bytes * logits;
    return {(weights + (zero_ == 3 ? master : 0)) / kBytesPerMib,
            gradients / kBytesPerMib,
            (moments + (zero_ == 3 ? 0 : master)) / kBytesPerMib,
            activations / kBytesPerMib,
            0,
            kBuffersMib};
  }

  /// For one microbatch, in the steady state.
  TrainingTime period() const {
    const Part part = work();
    double exposed_ns = part.exchange_ns + sends_ns();
    if (zero_ == 3) exposed_ns += beside(part.forward_ns, gathers_ns());
    if (zero_ >= 2)
      exposed_ns += beside(part.backward_ns, scatters_ns() + (zero_ == 3 ? gathers_ns() : 0));
    double host_ns = part.host_ns;
    if (zero_ >= 2 && shards_ > 1) host_ns += 3 * layers_ * kShardUnitHostNs;
    if (engine_ == Engine::kNanotron && layout_.pipeline > 1)
      host_ns = std::max(host_ns, layers_ * (layout_.tensor - 1) * costs_.nanotron_stall_ns);
    const double gpu_ns = part.compute_ns() + exposed_ns;
    return {part.compute_ns() / kNsPerMs, exposed_ns / kNsPerMs, 0,
            (overlapped(gpu_ns, host_ns, kHostSharpness) - gpu_ns) / kNsPerMs};
  }

  /// Once in a step: what is left of the gradients' reduction and the weights' gathering.
  double closing_ns() const {
    const Part part = work();
    const double gather_ns = zero_ == 1 || zero_ == 2 ? gathers_ns() : 0;
    // nanotron reduces whole gradients even if it shards, and gathers before the next step begins.
    if (engine_ == Engine::kNanotron && zero_ < 2)
      return beside(part.backward_ns, reduce_ns(1, 1)) + gather_ns;
    const double reducing_ns =
        (zero_ == 1 ? scatters_ns() : 0) + reduce_ns(shards_, expert_shards_);
    return beside(part.backward_ns, reducing_ns) + beside(part.forward_ns, gather_ns);
  }

  double update_ns() const {
    const double own = held(&ShardSizes::dense_parameters, &ShardSizes::expert_parameters, true);
    return steps_.platform_.kernel_scale * steps_.kernels_.time_ns(adam_work(own));
  }

 private:
  /// For each parameter. nanotron adds each 16-bit gradient to an fp32 one.
  double kept_gradient_bytes() const {
    if (!steps_.request_.has_fp32_state || engine_ == Engine::kMegatron) return 2;
    return engine_ == Engine::kNanotron ? 6 : 4;
  }
  double sent_gradient_bytes() const {
    return engine_ == Engine::kFsdp ? 2 : std::min(4.0, kept_gradient_bytes());
  }

  Part work() const {
    const Part& layer = *microbatch_.layer_time;
    const Part head = is_last_ ? microbatch_.head_time : Part();
    return {layers_ * layer.forward_ns + head.forward_ns,
            layers_ * layer.backward_ns + head.backward_ns,
            layers_ * layer.exchange_ns + head.exchange_ns, layers_ * layer.host_ns + head.host_ns};
  }

  double held(double ShardSizes::*dense, double ShardSizes::*experts, bool is_sharded) const {
    const ShardSizes& layer = microbatch_.layer;
    return (layers_ * layer.*dense + ends_.*dense) / (is_sharded ? shards_ : 1) +
           layers_ * layer.*experts / (is_sharded ? expert_shards_ : 1);
  }

  /// Microbatches whose activations it holds, in a one-forward-one-backward schedule.
  double under_way() const {
    const double stages = layout_.pipeline;
    const double first = layout_.chunks > 1 ? stages + (stages - 1) / layout_.chunks : stages;
    const double last = stages - (stages - 1) / layout_.chunks;
    return std::min(steps_.microbatches(layout_), is_last_ ? last : first);
  }

  /// What collectives on a side stream add to kernels. That of the first or last unit hides behind
  /// nothing.
  double beside(double kernels_ns, double collectives_ns) const {
    const double bare_ns = collectives_ns / (layers_ + 1);
    const double rest_ns = collectives_ns - bare_ns;
    const double slowed_ns = kernels_ns + costs_.overlap_cost * std::min(kernels_ns, rest_ns);
    return bare_ns + overlapped(slowed_ns, rest_ns, kOverlapSharpness) - kernels_ns;
  }

  double among(Collective op, double bytes, double gpus, double stride) const {
    return steps_.kernels_.collective_ns(op, bytes,
                                         group_on(steps_.platform_.cluster, gpus, stride));
  }
  double expert_stride() const { return std::max(layout_.tensor, layout_.expert); }

  /// One collective among the shards for each layer, and one for the ends. ZeRO-1 has large
  /// buckets.
  double among_shards(Collective op, double ShardSizes::*dense, double ShardSizes::*experts,
                      double scale) const {
    const ShardSizes& layer = microbatch_.layer;
    if (zero_ < 2)
      return among(op, scale * (layers_ * layer.*dense + ends_.*dense), shards_, layout_.tensor) +
             among(op, scale * layers_ * layer.*experts, expert_shards_, expert_stride());
    return among(op, scale * ends_.*dense, shards_, layout_.tensor) +
           layers_ * (among(op, scale * layer.*dense, shards_, layout_.tensor) +
                      among(op, scale * layer.*experts, expert_shards_, expert_stride()));
  }
  double gathers_ns() const {
    return zero_ == 3 ? among_shards(Collective::kAllGather, &ShardSizes::dense_bytes,
                                     &ShardSizes::expert_bytes, 1)
                      : among_shards(Collective::kAllGather, &ShardSizes::dense_parameters,
                                     &ShardSizes::expert_parameters, 2);
  }
  double scatters_ns() const {
    return among_shards(Collective::kReduceScatter, &ShardSizes::dense_parameters,
                        &ShardSizes::expert_parameters, sent_gradient_bytes());
  }

  /// Among the GPUs that hold the same shard.
  double reduce_ns(double shards, double expert_shards) const {
    const ShardSizes& layer = microbatch_.layer;
    const double dense = layers_ * layer.dense_parameters + ends_.dense_parameters;
    // DistributedDataParallel closes a bucket at 25 MiB, so a large matrix has one of its own.
    const double bytes = sent_gradient_bytes() * dense / shards;
    const double buckets = shards > 1 || engine_ == Engine::kMegatron
                               ? 1
                               : std::clamp(bytes / kBucketBytes, 1.0, 4 * layers_ + 1);
    return buckets * among(Collective::kAllReduce, bytes / buckets, layout_.peers() / shards,
                           layout_.tensor * shards) +
           among(Collective::kAllReduce,
                 sent_gradient_bytes() * layers_ * layer.expert_parameters / expert_shards,
                 expert_peers_ / expert_shards, expert_stride() * expert_shards);
  }

  double sends_ns() const {
    const double bytes = 2 * layout_.microbatch * steps_.request_.length *
                         steps_.request_.model.hidden / layout_.tensor / layout_.context;
    return 2 * layout_.chunks * costs_.exposed_share *
           among(Collective::kSendRecv, bytes, layout_.pipeline, layout_.gpus / layout_.pipeline);
  }

  const TrainingSteps& steps_;
  const TrainingLayout& layout_;
  const Microbatch& microbatch_;
  const EngineCosts& costs_;
  Engine engine_;
  double layers_;
  bool is_last_;
  double expert_peers_;
  double shards_;
  double expert_shards_;
  double zero_;
  ShardSizes ends_;
};

TrainingSteps::TrainingSteps(const TrainingRequest& request, const Platform& platform)
    : request_(request), platform_(platform), kernels_(platform.kernels()) {}

double TrainingSteps::microbatches(const TrainingLayout& layout) const {
  return std::ceil(request_.batch / layout.replicas() / layout.microbatch);
}

TransformerStep TrainingSteps::step_of(const TrainingLayout& layout) const {
  using Recompute = TransformerStep::Recompute;
  const Engine engine = platform_.engine;
  const Recompute selective =
      engine == Engine::kMegatron ? Recompute::kCheapOps : Recompute::kHalfProducts;
  return {
      .batch = layout.microbatch,
      .length = request_.length,
      .dtype = request_.dtype,
      .is_fused = request_.compiles || engine == Engine::kMegatron || engine == Engine::kNanotron,
      .tensor_ways = layout.tensor,
      .recompute = std::array{Recompute::kNothing, selective,
                              Recompute::kLayers}[static_cast<size_t>(layout.recompute)],
      .splits_sequence = true,
      .context_ways = layout.context,
      .expert_ways = layout.expert,
      .lora_rank = request_.lora_rank};
}

TrainingSteps::Microbatch& TrainingSteps::sized(const TrainingLayout& layout) {
  const auto [entry, is_new] =
      microbatches_.try_emplace({layout.tensor, layout.context, layout.expert, layout.microbatch,
                                 static_cast<double>(layout.recompute)});
  Microbatch& microbatch = entry->second;
  if (!is_new) return microbatch;
  const bool is_frozen = request_.lora_rank > 0;
  const auto add = [&](ShardSizes& sum, const Block& block, double weight) {
    const double bytes = is_frozen ? block.weight_bytes : 2 * block.parameters;
    const double in_experts = share(block.expert_parameters, block.parameters);
    sum.dense_parameters += weight * (is_frozen ? block.adapter_parameters
                                                : block.parameters - block.expert_parameters);
    sum.expert_parameters += is_frozen ? 0 : weight * block.expert_parameters;
    sum.dense_bytes += weight * bytes * (1 - in_experts);
    sum.expert_bytes += weight * bytes * in_experts;
    sum.saved_bytes += weight * block.saved_bytes;
  };
  const std::vector<Block> blocks = blocks_of(request_.model, step_of(layout));
  add(microbatch.embedding, blocks.front(), 1);
  add(microbatch.head, blocks.back(), 1);
  for (const Block& block : std::span(blocks).subspan(1, blocks.size() - 2)) {
    add(microbatch.layer, block, block.count / request_.model.layers);
    microbatch.recomputed_bytes =
        std::max(microbatch.recomputed_bytes, block.live_bytes - block.saved_bytes);
  }
  const auto flop_of = [](const Block& block) {
    return block.count *
           sum_over(block.forward, [](const NamedWork& one) { return one.work.flop; });
  };
  const double head_flop = flop_of(blocks.back());
  microbatch.head_in_layers =
      request_.model.layers * head_flop / (sum_over(blocks, flop_of) - head_flop);
  return microbatch;
}

TrainingSteps::Microbatch& TrainingSteps::timed(const TrainingLayout& layout) {
  Microbatch& microbatch = sized(layout);
  if (microbatch.layer_time) return microbatch;
  const TransformerStep step = step_of(layout);
  const std::vector<Block> blocks = blocks_of(request_.model, step);
  const Job job = job_of(blocks, step, platform_);
  const Replay replay(job.program, job.machine);
  const auto ops_of = [](const Block& block) {
    return block.forward.size() + block.backward.size();
  };
  const Op* first = job.program.ops.data() + ops_of(blocks.front());
  const Op* end = job.program.ops.data() + job.program.ops.size() - ops_of(blocks.back());
  Part& layer = microbatch.layer_time.emplace();
  for (uint32_t i = 0; i < replay.graph().size(); ++i) {
    const Node& node = replay.graph()[i];
    const bool is_layer = node.op >= first && node.op < end;
    Part& part = is_layer ? layer : microbatch.head_time;
    (node.lane == Lane::kHost                             ? part.host_ns
     : node.op->work->op_class == OpClass::kCommunication ? part.exchange_ns
     : node.op->pass == Pass::kForward                    ? part.forward_ns
                                                          : part.backward_ns) +=
        node.duration_ns / (is_layer ? request_.model.layers : 1);
  }
  if (const std::optional<Power> power = replay.power())
    microbatch.active_j = power->energy_j - job.machine.gpu->idle_w * replay.step_ms() / 1e3;
  return microbatch;
}

TrainingSteps::Microbatch TrainingSteps::blended(
    const TrainingLayout& layout, Microbatch& (TrainingSteps::*whole)(const TrainingLayout&)) {
  Microbatch mixed = (this->*whole)(layout);
  if (layout.recomputed_share == 1) return mixed;
  TrainingLayout keeping = layout;
  keeping.recompute = Recomputation::kNothing;
  const Microbatch& kept = (this->*whole)(keeping);
  const auto blend = [&](double& value, double without) {
    value = std::lerp(without, value, layout.recomputed_share);
  };
  blend(mixed.layer.saved_bytes, kept.layer.saved_bytes);
  if (!mixed.layer_time || !kept.layer_time) return mixed;
  blend(mixed.active_j, kept.active_j);
  for (double Part::*part : {&Part::backward_ns, &Part::exchange_ns, &Part::host_ns})
    blend(*mixed.layer_time.*part, *kept.layer_time.*part);
  return mixed;
}

MemoryUse TrainingSteps::memory(const TrainingLayout& layout) {
  const Microbatch microbatch = blended(layout, &TrainingSteps::sized);
  const Transformer& model = request_.model;
  const Cut cut = cut_layers(model.layers, layout, microbatch.head_in_layers, platform_.engine);
  MemoryUse use = Stage(*this, layout, microbatch, cut.last, true).memory();
  if (layout.pipeline > 1) {
    const MemoryUse first = Stage(*this, layout, microbatch, cut.others, false).memory();
    if (first.total_mib() > use.total_mib()) use = first;
  }
  double slack_mib = platform_.costs.allocator_slack * use.activations_mib;
  if (platform_.engine == Engine::kNanotron && layout.tensor > 1)
    slack_mib += platform_.costs.nanotron_held_gathers * model.layers / layout.pipeline * 2 *
                 layout.microbatch * request_.length * model.hidden / kBytesPerMib;
  use.fragmentation_mib =
      std::min(slack_mib, std::max(0.0, spare_mib(use, *platform_.machine.gpu)));
  return use;
}

TrainingSteps::Step TrainingSteps::step(const TrainingLayout& layout) {
  const Microbatch microbatch = blended(layout, &TrainingSteps::timed);
  const Transformer& model = request_.model;
  const Cut cut = cut_layers(model.layers, layout, microbatch.head_in_layers, platform_.engine);
  const Stage last(*this, layout, microbatch, cut.last, true);
  const Stage other(*this, layout, microbatch, cut.others, false);
  const double stages = layout.pipeline;
  const TrainingTime of_last = last.period();
  const TrainingTime of_other = stages > 1 ? other.period() : TrainingTime();
  const double others = share(model.layers - cut.last, cut.others);  // as if all were as full
  const double count = microbatches(layout);
  const auto mean_ms = [&](double TrainingTime::*part) {
    return count * (of_last.*part + others * of_other.*part) / stages;
  };
  Step step{{mean_ms(&TrainingTime::compute_ms), mean_ms(&TrainingTime::communication_ms), 0,
             mean_ms(&TrainingTime::host_ms)},
            count * microbatch.active_j / stages};

  // The slowest stage takes every microbatch. The others add the first's way in, and the last's
  // out.
  const double last_ms = Step{of_last}.total_ms();
  const double other_ms = Step{of_other}.total_ms();
  const double slowest_ms = std::max(last_ms, other_ms);
  const double through_ms = last_ms + others * other_ms;
  const double rounds = layout.chunks > 1 ? std::max(count, stages) : count;
  step.time.bubble_ms = std::max(
      0.0, rounds * slowest_ms + (through_ms - slowest_ms) / layout.chunks - step.total_ms());
  step.time.communication_ms += count * slowest_ms * stage_straggling(stages, platform_.costs);

  const Stage& fullest = cut.others >= cut.last ? other : last;
  step.time.compute_ms += fullest.update_ns() / kNsPerMs;
  step.time.communication_ms += fullest.closing_ns() / kNsPerMs;
  const bool is_nanotron = platform_.engine == Engine::kNanotron;
  const double nodes = std::min(kMaxSharedNodes, group_on(platform_.cluster, layout.gpus).nodes);
  step.time.communication_ms +=
      step.total_ms() * (straggling(layout.gpus, platform_.costs) +
                         (is_nanotron ? platform_.costs.nanotron_node_loss * (nodes - 1) : 0));
  if (!is_nanotron) return step;
  const MemoryUse use = memory(layout);
  const double fullness =
      use.total_mib() / (use.total_mib() + spare_mib(use, *platform_.machine.gpu));
  step.time.host_ms += step.total_ms() * kRetryingShare *
                       std::clamp((fullness - kRetryingFullness.low) /
                                      (kRetryingFullness.high - kRetryingFullness.low),
                                  0.0, 1.0);
  return step;
}

double TrainingSteps::host_ns(const TrainingLayout& layout) {
  const Microbatch& microbatch = timed(layout);
  return request_.model.layers * microbatch.layer_time->host_ns + microbatch.head_time.host_ns;
}

double TrainingSteps::sample_flop() const {
  double flop = 0;
  for (const Block& block : blocks_of(request_.model, step_of({}))) {
    for (const NamedWork& named : block.forward) {
      const bool is_frozen = request_.lora_rank > 0 && named.work.op_class == OpClass::kGemm;
      if (is_matrix_class(named.work.op_class))
        flop += block.count * named.work.flop * (is_frozen ? 2 : 3);
    }
  }
  return flop;
}

}  // namespace ridgeline
