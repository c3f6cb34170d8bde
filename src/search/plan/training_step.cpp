#include "search/plan/training_step.h"

#include <cmath>

#include "base/lists.h"
#include "base/numbers.h"
#include "frontends/config/transformer_job.h"
#include "job/memory/fit.h"
#include "job/transformer/blocks.h"
#include "machine/hardware/rates.h"

namespace ridgeline {
namespace {

constexpr double kBuffersMib = 1024;  // of NCCL and cuBLAS
// The shares of the room between which retries go from unlikely to likely.
constexpr Range kRetryingFullness{0.82, 0.92};

// A host moves 30 bytes to update a parameter, at about 100 GB/s. No measurement checks it.
constexpr double kHostUpdateNs = 0.3;

/// Adam's, for weights of so many bytes in the passes, wherever it lies.
StateBytes state_bytes(const TrainingRequest& request, Engine engine, double working) {
  const bool is_mixed = working < 4 && request.has_fp32_state;
  const double moments = request.has_8_bit_moments ? 2 : is_mixed ? 8 : 2 * working;
  if (working >= 4) return {working, working, working, 0, moments};
  switch (engine) {
    case Engine::kMegatron:
      // Its usual optimiser copies the gradients to fp32. The other reads them as they are, and of
      // an fp32 master keeps only the half that a bf16 weight lacks.
      if (is_mixed && !request.has_8_bit_moments) return {working, 2, 2, 4, moments, 4};
      return {working, 2, 2, is_mixed && request.dtype == Dtype::kFp16 ? 4.0 : 2.0, moments};
    case Engine::kDeepspeed:
      return {working, 2, 2, is_mixed ? 4.0 : 2.0, moments, is_mixed ? 4.0 : 2.0};
    default:
      if (!is_mixed) return {working, working, working, 0, moments};
      // nanotron adds each 16-bit gradient to an fp32 one.
      return {working, engine == Engine::kNanotron ? 6.0 : 4.0, engine == Engine::kFsdp ? 2.0 : 4.0,
              4, moments};
  }
}

/// Leaves the GPU with its part of the state, which hangs on how that is sharded.
void place_state(const TrainingRequest& request, const Platform& platform, const Layout& layout,
                 Microbatch& microbatch) {
  StateBytes& state = microbatch.state;
  if (platform.engine == Engine::kDeepspeed) {
    // One bucket is reduced while the next fills.
    microbatch.other_bytes += 2 * kDeepspeedBucket * state.working;
    if (layout.zero == 3) {
      // It keeps a 16-bit shard beside the master, and updates one bucket at a time.
      if (!microbatch.has_frozen_weights) state.master += state.working;
      state.update = 0;
    }
  }
  if (request.offload == Offload::kNothing) return;
  microbatch.offloads_gradients = layout.zero >= 2 && platform.engine != Engine::kMegatron;
  microbatch.offloads_weights = request.offload == Offload::kAll;
  const double crossing = (microbatch.offloads_gradients ? 0 : state.kept_gradient) +
                          (microbatch.offloads_weights ? 0 : state.working);
  const double each_ns = kHostUpdateNs * gpus_of_host(platform.cluster, layout.gpus) +
                         crossing / pcie_bytes_per_ns(*platform.machine.gpu);
  microbatch.update_ns = [each_ns](double parameters) { return each_ns * parameters; };
  state.master = state.moments = state.update = 0;
}

}  // namespace

double gpus_of_host(const Cluster& cluster, double gpus) {
  constexpr double kLargestHost = 16;
  constexpr double kGpusOfTray = 4;
  return std::min(gpus, cluster.gpus_per_node > kLargestHost ? kGpusOfTray : cluster.gpus_per_node);
}

void TrainingLayout::cut_batch(double batch, double samples) {
  microbatch = samples;
  microbatches = std::ceil(batch / replicas() / samples);
}

TrainingSteps::TrainingSteps(const TrainingRequest& request, const Platform& platform)
    : request_(request), platform_(platform) {}

TransformerStep TrainingSteps::step_of(const TrainingLayout& layout) const {
  using Recompute = TransformerStep::Recompute;
  const Engine engine = platform_.engine;
  const Recompute selective = !request_.fuses_attention     ? Recompute::kAttention
                              : engine == Engine::kMegatron ? Recompute::kCheapOps
                                                            : Recompute::kHalfMatmuls;
  return {
      .batch = layout.microbatch,
      .length = request_.length,
      .dtype = request_.dtype,
      .fuses_attention = request_.fuses_attention,
      .is_fused = request_.compiles || engine == Engine::kMegatron || engine == Engine::kNanotron,
      .tensor_ways = layout.tensor,
      .recompute = std::array{Recompute::kNothing, selective,
                              Recompute::kLayers}[static_cast<size_t>(layout.recompute)],
      .splits_sequence = true,
      .context_ways = layout.context,
      .expert_ways = layout.expert,
      .lora_rank = request_.lora_rank};
}

TrainingSteps::Cached& TrainingSteps::sized(const TrainingLayout& layout) {
  const auto [entry, is_new] =
      microbatches_.try_emplace({layout.tensor, layout.context, layout.expert, layout.microbatch,
                                 static_cast<double>(layout.recompute)});
  Cached& microbatch = entry->second;
  if (!is_new) return microbatch;
  const Transformer& model = request_.model;
  const EngineCosts& costs = platform_.costs;
  const TransformerStep step = step_of(layout);
  const double working = element_bytes(activation_type(step));
  const bool is_frozen = request_.lora_rank > 0;
  const auto add = [&](PartSizes& sum, const Block& block, double weight) {
    const double bytes = is_frozen ? block.weight_bytes : working * block.parameters;
    const double in_experts = share(block.expert_parameters, block.parameters);
    sum.dense_parameters += weight * (is_frozen ? block.adapter_parameters
                                                : block.parameters - block.expert_parameters);
    sum.expert_parameters += is_frozen ? 0 : weight * block.expert_parameters;
    sum.dense_bytes += weight * bytes * (1 - in_experts);
    sum.expert_bytes += weight * bytes * in_experts;
    sum.saved_bytes += weight * costs.saving_stretch * block.saved_bytes;
  };
  const std::vector<Block> blocks = blocks_of(model, step);
  add(microbatch.embedding, blocks.front(), 1);
  add(microbatch.head, blocks.back(), 1);
  for (const Block& block : std::span(blocks).subspan(1, blocks.size() - 2)) {
    add(microbatch.layer, block, block.count / model.layers);
    microbatch.transient_bytes = std::max(
        microbatch.transient_bytes, costs.saving_stretch * (block.live_bytes - block.saved_bytes));
  }
  const double tokens = tokens_in(step) / layout.tensor;
  microbatch.layers = model.layers;
  microbatch.head.saved_bytes = costs.logit_bytes * tokens * model.vocabulary;
  microbatch.state = state_bytes(request_, platform_.engine, working);
  microbatch.has_frozen_weights = is_frozen;
  microbatch.other_bytes = kBuffersMib * kBytesPerMib;
  microbatch.boundary_bytes = working * tokens * model.hidden;
  const auto flop_of = [](const Block& block) {
    return block.count *
           sum_over(block.forward, [](const NamedWork& one) { return one.work.flop; });
  };
  const double head_flop = flop_of(blocks.back());
  microbatch.head_in_layers = model.layers * head_flop / (sum_over(blocks, flop_of) - head_flop);
  microbatch.update_ns = [this](double parameters) {
    return platform_.kernel_scale * platform_.kernels().time_ns(adam_work(parameters));
  };
  return microbatch;
}

TrainingSteps::Cached& TrainingSteps::timed(const TrainingLayout& layout) {
  Cached& microbatch = sized(layout);
  if (microbatch.is_timed) return microbatch;
  const TransformerStep step = step_of(layout);
  const std::vector<Block> blocks = blocks_of(request_.model, step);
  const Job job = job_of(blocks, step, platform_);
  const Replay replay(job.program, job.machine);
  const auto ops_of = [](const Block& block) {
    return block.forward.size() + block.backward.size();
  };
  const Op* first = job.program.ops.data() + ops_of(blocks.front());
  const Op* end = job.program.ops.data() + job.program.ops.size() - ops_of(blocks.back());
  microbatch.time_parts(replay, [&](const Op& op) { return &op >= first && &op < end; });
  microbatch.power = active_power(replay, job.machine);
  microbatch.is_timed = true;
  return microbatch;
}

TrainingSteps::Cached TrainingSteps::blended(
    const TrainingLayout& layout, Cached& (TrainingSteps::*whole)(const TrainingLayout&)) {
  Cached mixed = (this->*whole)(layout);
  place_state(request_, platform_, layout, mixed);
  if (layout.recomputed_share == 1) return mixed;
  TrainingLayout keeping = layout;
  keeping.recompute = Recomputation::kNothing;
  const Cached& kept = (this->*whole)(keeping);
  const auto blend = [&](double& value, double without) {
    value = std::lerp(without, value, layout.recomputed_share);
  };
  blend(mixed.layer.saved_bytes, kept.layer.saved_bytes);
  if (mixed.power && kept.power) blend(mixed.power->energy_j, kept.power->energy_j);
  for (const auto part : {&PartTimes::backward_ns, &PartTimes::exchange_ns, &PartTimes::host_ns})
    blend(mixed.layer_time.*part, kept.layer_time.*part);
  return mixed;
}

MemoryUse TrainingSteps::memory(const TrainingLayout& layout) {
  const Transformer& model = request_.model;
  MemoryUse use = peak_memory(blended(layout, &TrainingSteps::sized), layout, platform_);
  double slack_mib = platform_.costs.allocator_slack * use.activations_mib;
  if (platform_.engine == Engine::kNanotron && layout.tensor > 1)
    slack_mib += platform_.costs.nanotron_held_gathers * model.layers / layout.pipeline * 2 *
                 layout.microbatch * request_.length * model.hidden / kBytesPerMib;
  use.fragmentation_mib =
      std::min(slack_mib, std::max(0.0, spare_mib(use, *platform_.machine.gpu)));
  return use;
}

double TrainingSteps::host_bytes(const TrainingLayout& layout) {
  // All that the host holds is sharded as the moments are. Its gradients are in fp32.
  Cached whole = sized(layout);
  whole.state = {.moments = whole.state.master + whole.state.moments + 4};
  double mib = peak_memory(whole, layout, platform_).optimizer_mib;
  if (request_.offload == Offload::kAll)
    mib += total_of(blocks_of(request_.model, step_of(layout)), &Block::weight_bytes) /
           layout.pipeline / layout.shard_gpus / kBytesPerMib;
  return mib * kBytesPerMib * gpus_of_host(platform_.cluster, layout.gpus);
}

double TrainingSteps::last_stage_layers(const TrainingLayout& layout) {
  return ridgeline::last_stage_layers(sized(layout), layout, platform_.engine);
}

TrainingSteps::Step TrainingSteps::step(const TrainingLayout& layout) {
  const Cached microbatch = blended(layout, &TrainingSteps::timed);
  Step step{schedule_step(microbatch, layout, platform_)};
  if (platform_.engine == Engine::kNanotron) {
    const MemoryUse use = memory(layout);
    const double fullness =
        use.total_mib() / (use.total_mib() + spare_mib(use, *platform_.machine.gpu));
    step.time.host_ms += step.total_ms() * kRetryingShare *
                         std::clamp((fullness - kRetryingFullness.low) /
                                        (kRetryingFullness.high - kRetryingFullness.low),
                                    0.0, 1.0);
  }
  step.power = power_over(microbatch.power, layout, step.total_ms(), platform_.machine);
  return step;
}

double TrainingSteps::host_ns(const TrainingLayout& layout) {
  const Microbatch& microbatch = timed(layout);
  return microbatch.layers * microbatch.layer_time.host_ns + microbatch.head_time.host_ns;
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
