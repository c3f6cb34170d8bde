#include "predict/parallel/schedule.h"

#include <cmath>

#include "base/numbers.h"
#include "job/gradients.h"
#include "machine/hardware/rates.h"

namespace ridgeline {
namespace {

constexpr double kMaxSharedNodes = 64;  // that nanotron was measured on
constexpr double kHostSharpness = 6;
constexpr double kOverlapSharpness = 4;

/// A pipeline gathers its weights once, and keeps them and their gradients for the step.
double effective_zero(const Layout& layout) {
  return layout.pipeline > 1 ? std::min(1.0, layout.zero) : layout.zero;
}

/// The layers of the stage that has the head, and of the fullest of the others.
struct Cut {
  double last = 0;
  double others = 0;
};
/// Layers are shared out evenly if they can be, and otherwise so that the stages take as long.
Cut cut_layers(const Microbatch& microbatch, const Layout& layout, Engine engine) {
  const double layers = microbatch.layers;
  const double head = microbatch.head_in_layers;
  const double stages = layout.pipeline;
  if (stages == 1) return {layers, 0};
  if (engine != Engine::kNanotron && std::fmod(layers, stages * layout.chunks) == 0)
    return {layers / stages, layers / stages};
  const double fair = std::max(0.0, (layers + head) / stages - head);
  const auto cut = [&](double last) {
    return Cut{last, std::ceil((layers - last) / (stages - 1))};
  };
  const auto longest = [&](Cut one) { return std::max(one.last + head, one.others); };
  const Cut fewer = cut(std::floor(fair));
  const Cut more = cut(std::ceil(fair));
  return longest(fewer) < longest(more) ? fewer : more;
}

/// One stage of the pipeline, or the whole model if there is none, with its share of the state.
class Stage {
 public:
  Stage(const Microbatch& microbatch, const Layout& layout, const Platform& platform, double layers,
        bool is_last)
      : microbatch_(microbatch),
        layer_(microbatch.layer),
        state_(microbatch.state),
        layout_(layout),
        platform_(platform),
        layers_(layers),
        is_last_(is_last),
        expert_stride_(std::max(layout.tensor, layout.expert)),
        expert_peers_(layout.peers() * layout.tensor / expert_stride_),
        shards_(layout.zero > 0 ? layout.shard_gpus : 1),
        expert_shards_(std::max(1.0, shards_ * expert_peers_ / layout.peers())),
        zero_(effective_zero(layout)),
        // With tied weights the first stage has a copy of the head's.
        ends_(is_last || microbatch.embedding.dense_bytes == 0 ? microbatch.head
                                                               : microbatch.embedding) {
    if (layout.pipeline > 1) return;
    ends_.dense_parameters += microbatch.embedding.dense_parameters;
    ends_.dense_bytes += microbatch.embedding.dense_bytes;
  }

  MemoryUse memory() const {
    const double own = held(kParameters, true);
    const double master = state_.master * own;
    double weights = held(kWeights, zero_ == 3);
    double gradients =
        microbatch_.offloads_gradients ? 0 : state_.kept_gradient * held(kParameters, zero_ >= 2);
    if (zero_ == 3) {
      // A sharded master is the only lasting copy. One layer is gathered ahead of another.
      if ((master > 0 && !microbatch_.has_frozen_weights) || microbatch_.offloads_weights)
        weights = 0;
      weights += master + ends_.dense_bytes + 2 * (layer_.dense_bytes + layer_.expert_bytes);
    }
    if (zero_ >= 2 && (shards_ > 1 || microbatch_.offloads_gradients))
      gradients += state_.working *
                   (ends_.dense_parameters + layer_.dense_parameters + layer_.expert_parameters);
    const double activations = in_flight() * layers_ * layer_.saved_bytes +
                               microbatch_.transient_bytes +
                               (is_last_ ? microbatch_.head.saved_bytes : 0);
    gradients += std::max(0.0, state_.update * own - activations);
    return {weights / kBytesPerMib,
            gradients / kBytesPerMib,
            (state_.moments * own + (zero_ == 3 ? 0 : master)) / kBytesPerMib,
            activations / kBytesPerMib,
            layers_ * layer_.cache_bytes / kBytesPerMib,
            microbatch_.other_bytes / kBytesPerMib};
  }

  /// For one microbatch, in the steady state.
  ParallelStep period() const {
    const PartTimes part = times();
    double exposed_ns = sends_ns();
    if (zero_ == 3) exposed_ns += beside(part.forward_ns, gathers_ns());
    if (zero_ >= 2)
      exposed_ns += beside(part.backward_ns, scatters_ns() + (zero_ == 3 ? gathers_ns() : 0));
    exposed_ns += offloading_ns(part);
    double host_ns = part.host_ns + sharding_host_ns(layers_, layout_);
    if (is(Engine::kNanotron) && layout_.pipeline > 1)
      host_ns =
          std::max(host_ns, layers_ * (layout_.tensor - 1) * platform_.costs.nanotron_stall_ns);
    const double gpu_ns = part.compute_ns() + part.exchange_ns + exposed_ns;
    return {{part.compute_ns() / kNsPerMs, (part.exchange_ns + exposed_ns) / kNsPerMs, 0,
             (overlapped(gpu_ns, host_ns, kHostSharpness) - gpu_ns) / kNsPerMs},
            exposed_ns / kNsPerMs};
  }

  /// Once in a step: what is left of the gradients' reduction and the weights' gathering.
  double closing_ns() const {
    const PartTimes part = times();
    const double gather_ns = zero_ == 1 || zero_ == 2 ? gathers_ns() : 0;
    // nanotron reduces whole gradients even if it shards, and gathers before the next step begins.
    if (is(Engine::kNanotron) && zero_ < 2)
      return beside(part.backward_ns, reduce_ns(1, 1)) + gather_ns;
    const double reducing_ns =
        (zero_ == 1 ? scatters_ns() : 0) + reduce_ns(shards_, expert_shards_);
    return beside(part.backward_ns, reducing_ns) + beside(part.forward_ns, gather_ns);
  }

  double update_ns() const { return microbatch_.update_ns(held(kParameters, true)); }

 private:
  /// Dense weights and experts are sharded among different GPUs.
  struct Sharded {
    double PartSizes::*dense;
    double PartSizes::*experts;
  };
  static constexpr Sharded kParameters{&PartSizes::dense_parameters, &PartSizes::expert_parameters};
  static constexpr Sharded kWeights{&PartSizes::dense_bytes, &PartSizes::expert_bytes};

  bool is(Engine engine) const { return platform_.engine == engine; }

  PartTimes times() const {
    const PartTimes& layer = microbatch_.layer_time;
    const PartTimes head = is_last_ ? microbatch_.head_time : PartTimes();
    return {layers_ * layer.forward_ns + head.forward_ns,
            layers_ * layer.backward_ns + head.backward_ns,
            layers_ * layer.exchange_ns + head.exchange_ns, layers_ * layer.host_ns + head.host_ns};
  }

  double held(Sharded what, bool is_sharded) const {
    return (layers_ * layer_.*what.dense + ends_.*what.dense) / (is_sharded ? shards_ : 1) +
           layers_ * layer_.*what.experts / (is_sharded ? expert_shards_ : 1);
  }

  /// The microbatches whose activations it holds.
  double in_flight() const {
    const double stages = layout_.pipeline;
    const double first = layout_.chunks > 1 ? stages + (stages - 1) / layout_.chunks : stages;
    const double last = stages - (stages - 1) / layout_.chunks;
    return std::min(layout_.microbatches, is_last_ ? last : first);
  }

  /// What collectives on a side stream add to kernels. That of the first or last unit hides behind
  /// nothing.
  double beside(double kernels_ns, double collectives_ns) const {
    const double bare_ns = collectives_ns / (layers_ + 1);
    const double rest_ns = collectives_ns - bare_ns;
    return bare_ns + std::max(0.0, rest_ns - kernels_ns) +
           contention_ns(kernels_ns, rest_ns, platform_.costs);
  }

  /// Weights come from the host for each pass, and gradients go back, beside the kernels.
  double offloading_ns(const PartTimes& part) const {
    if (!microbatch_.offloads_gradients) return 0;
    const double rate = pcie_bytes_per_ns(*platform_.machine.gpu);
    const double fetch_ns = microbatch_.offloads_weights ? held(kWeights, true) / rate : 0;
    const double return_ns = state_.kept_gradient * held(kParameters, true) / rate;
    return beside(part.forward_ns, fetch_ns) + beside(part.backward_ns, fetch_ns + return_ns);
  }

  double among(Collective op, double bytes, double gpus, double stride) const {
    return kernels_.collective_ns(op, bytes, group_on(platform_.cluster, gpus, stride));
  }

  /// One collective among the shards for each layer, and one for the ends. ZeRO-1 has large
  /// buckets.
  double among_shards(Collective op, Sharded what, double scale) const {
    const auto dense_ns = [&](double size) {
      return among(op, scale * size, shards_, layout_.tensor);
    };
    const auto experts_ns = [&](double size) {
      return among(op, scale * size, expert_shards_, expert_stride_);
    };
    if (zero_ < 2)
      return dense_ns(layers_ * layer_.*what.dense + ends_.*what.dense) +
             experts_ns(layers_ * layer_.*what.experts);
    return dense_ns(ends_.*what.dense) +
           layers_ * (dense_ns(layer_.*what.dense) + experts_ns(layer_.*what.experts));
  }
  double gathers_ns() const {
    return zero_ == 3 ? among_shards(Collective::kAllGather, kWeights, 1)
                      : among_shards(Collective::kAllGather, kParameters, state_.working);
  }
  double scatters_ns() const {
    return among_shards(Collective::kReduceScatter, kParameters, state_.sent_gradient);
  }

  /// Among the GPUs that hold the same shard.
  double reduce_ns(double shards, double expert_shards) const {
    const double dense = layers_ * layer_.dense_parameters + ends_.dense_parameters;
    const double bytes = state_.sent_gradient * dense / shards;
    // DistributedDataParallel closes a bucket once it is full, so a large matrix has its own.
    const double buckets = shards > 1 || is(Engine::kMegatron)
                               ? 1
                               : std::clamp(bytes / kUsualBucketBytes, 1.0, 4 * layers_ + 1);
    return buckets * among(Collective::kAllReduce, bytes / buckets, layout_.peers() / shards,
                           layout_.tensor * shards) +
           among(Collective::kAllReduce,
                 state_.sent_gradient * layers_ * layer_.expert_parameters / expert_shards,
                 expert_peers_ / expert_shards, expert_stride_ * expert_shards);
  }

  /// Training sends both ways. With no backward pass, all stages but one send once.
  double sends_ns() const {
    const double sends = microbatch_.layer_time.backward_ns > 0
                             ? 2 * platform_.costs.exposed_share
                             : (layout_.pipeline - 1) / layout_.pipeline;
    return sends * layout_.chunks *
           kernels_.collective_ns(Collective::kSendRecv, microbatch_.boundary_bytes,
                                  layout_.pipeline_group(platform_.cluster));
  }

  const Microbatch& microbatch_;
  const PartSizes& layer_;
  const StateBytes& state_;
  const Layout& layout_;
  const Platform& platform_;
  EngineKernels kernels_ = platform_.kernels();
  double layers_;
  bool is_last_;
  double expert_stride_;
  double expert_peers_;
  double shards_;
  double expert_shards_;
  double zero_;
  PartSizes ends_;
};

}  // namespace

double sharding_host_ns(double layers, const Layout& layout) {
  constexpr double kCollectivesOfLayer = 3;
  const bool is_sharded = effective_zero(layout) >= 2 && layout.shard_gpus > 1;
  return is_sharded ? kCollectivesOfLayer * layers * kShardUnitHostNs : 0;
}

double contention_ns(double kernels_ns, double collectives_ns, const EngineCosts& costs) {
  const double slowed_ns = kernels_ns + costs.overlap_cost * std::min(kernels_ns, collectives_ns);
  return overlapped(slowed_ns, collectives_ns, kOverlapSharpness) -
         std::max(kernels_ns, collectives_ns);
}

MemoryUse peak_memory(const Microbatch& microbatch, const Layout& layout,
                      const Platform& platform) {
  const Cut cut = cut_layers(microbatch, layout, platform.engine);
  const MemoryUse last = Stage(microbatch, layout, platform, cut.last, true).memory();
  if (layout.pipeline == 1) return last;
  const MemoryUse first = Stage(microbatch, layout, platform, cut.others, false).memory();
  return first.total_mib() > last.total_mib() ? first : last;
}

double last_stage_layers(const Microbatch& microbatch, const Layout& layout, Engine engine) {
  return cut_layers(microbatch, layout, engine).last;
}

ParallelStep schedule_step(const Microbatch& microbatch, const Layout& layout,
                           const Platform& platform) {
  const Cut cut = cut_layers(microbatch, layout, platform.engine);
  const Stage last(microbatch, layout, platform, cut.last, true);
  const Stage other(microbatch, layout, platform, cut.others, false);
  const double stages = layout.pipeline;
  const double count = layout.microbatches;
  const ParallelStep of_last = last.period();
  const ParallelStep of_other = stages > 1 ? other.period() : ParallelStep();
  const double others = share(microbatch.layers - cut.last, cut.others);  // as if all were as full
  const auto mean = [&](double in_last, double in_other) {
    return count * (in_last + others * in_other) / stages;
  };
  ParallelStep step{.exposed_ms = mean(of_last.exposed_ms, of_other.exposed_ms)};
  for (const auto part :
       {&TrainingTime::compute_ms, &TrainingTime::communication_ms, &TrainingTime::host_ms})
    step.time.*part = mean(of_last.time.*part, of_other.time.*part);

  // The slowest stage takes every microbatch. The others add the first's way in, and the last's
  // out.
  const double slowest_ms = std::max(of_last.total_ms(), of_other.total_ms());
  const double through_ms = of_last.total_ms() + others * of_other.total_ms();
  const double rounds = layout.chunks > 1 ? std::max(count, stages) : count;
  step.time.bubble_ms = std::max(
      0.0, rounds * slowest_ms + (through_ms - slowest_ms) / layout.chunks - step.total_ms());
  if (microbatch.layer_time.backward_ns == 0) return step;

  const auto communicate = [&](double ParallelStep::*part, double ms) {
    step.*part += ms;
    step.time.communication_ms += ms;
  };
  const EngineCosts& costs = platform.costs;
  const Stage& fullest = cut.others >= cut.last ? other : last;
  step.time.compute_ms += fullest.update_ns() / kNsPerMs;
  communicate(&ParallelStep::exposed_ms, fullest.closing_ns() / kNsPerMs);
  communicate(&ParallelStep::straggling_ms, count * slowest_ms * stage_straggling(stages, costs));
  const double nodes = std::min(kMaxSharedNodes, group_on(platform.cluster, layout.gpus).nodes);
  const double shared_loss =
      platform.engine == Engine::kNanotron ? costs.nanotron_node_loss * (nodes - 1) : 0;
  communicate(&ParallelStep::straggling_ms,
              step.total_ms() * (straggling(layout.gpus, costs) + shared_loss));
  return step;
}

}  // namespace ridgeline
