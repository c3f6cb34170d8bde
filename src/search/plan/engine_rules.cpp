#include "search/plan/engine_rules.h"

#include <fmt/core.h>

#include "machine/hardware/rates.h"
#include "search/plan/ranking.h"

namespace ridgeline {
namespace {

/// Keeps the first rule that is broken.
class Rules {
 public:
  Rules(Engine engine, const Gpu& gpu) : engine_(engine) {
    refuse(!runs_on(engine, gpu), "does not run on {}", gpu.name);
  }

  template <typename... Values>
  void refuse(bool is_broken, fmt::format_string<Values...> why, Values&&... values) {
    if (is_broken && why_.empty())
      why_ = engine_name(engine_) + " " + fmt::format(why, std::forward<Values>(values)...);
  }
  bool is(Engine engine) const { return engine_ == engine; }
  std::string verdict() && { return std::move(why_); }

 private:
  Engine engine_;
  std::string why_;
};

bool is_older_than(const Gpu& gpu, double capability) {
  return !is_amd(gpu) && compute_capability(gpu) < capability;
}

/// A server gives each GPU a copy of a head of keys, if there are too few to go round.
void check_splits(const Transformer& model, const Layout& layout, bool copies_keys, Rules& rules) {
  const double ways = layout.tensor;
  rules.refuse(!divides(layout.expert, model.experts), "cannot share {:g} experts among {:g} GPUs",
               model.experts, layout.expert);
  if (ways == 1) return;
  for (const Transformer::Layer& layer : model.pattern) {
    const double heads = layer.heads > 0 ? layer.heads : model.heads;
    const double kv_heads = layer.kv_heads > 0 ? layer.kv_heads : model.kv_heads;
    rules.refuse(!divides(ways, heads), "cannot split {:g} heads over {:g} GPUs", heads, ways);
    rules.refuse(!divides(ways, kv_heads) && !(copies_keys && divides(kv_heads, ways)),
                 "cannot split {:g} KV heads over {:g} GPUs", kv_heads, ways);
  }
}

void check_types(const Transformer& model, const Gpu& gpu, const Precision& precision,
                 Dtype kv_dtype, Rules& rules) {
  const bool is_latent = model.latent.kv_rank > 0 || model.has(Transformer::Mixer::kCompressed);
  const bool is_trtllm = rules.is(Engine::kTrtllm);
  rules.refuse(kv_dtype == Dtype::kFp8 && (is_latent || is_trtllm) && is_older_than(gpu, 8.9),
               "has no fp8 cache for this model on {}", gpu.name);
  rules.refuse(kv_dtype != Dtype::kFp8 && model.has(Transformer::Mixer::kCompressed),
               "keeps this model's cache only in fp8");
  rules.refuse(is_latent && model.indexer.keys > 0 && is_older_than(gpu, 9),
               "has no sparse attention on {}", gpu.name);
  rules.refuse(is_trtllm && element_bytes(precision.dtype) < 2 &&
                   tensor_flop_per_ns(gpu, precision.dtype) == 0,
               "has no {} on {}", precision.name, gpu.name);
}

void check_batch(const TrainingRequest& request, const TrainingLayout& layout, Rules& rules) {
  const bool is_own_loop = rules.is(Engine::kFsdp);
  const double at_once = layout.microbatch * layout.replicas();
  rules.refuse(!is_own_loop && !divides(at_once, request.batch),
               "needs a batch that is a multiple of {:g}", at_once);
  // The context is cut into twice as many pieces as GPUs, to balance a causal mask.
  const double pieces = layout.tensor * layout.context *
                        (layout.context > 1 || rules.is(Engine::kTorchtitan) ? 2 : 1);
  rules.refuse(!divides(pieces, request.length), "needs a sequence that is a multiple of {:g}",
               pieces);
  rules.refuse(
      (layout.chunks > 1 || rules.is(Engine::kTorchtitan)) && layout.microbatches < layout.pipeline,
      "needs as many microbatches as stages");
  rules.refuse(layout.chunks > 1 && !divides(layout.pipeline, layout.microbatches),
               "interleaves only a multiple of {:g} microbatches", layout.pipeline);
}

void check_state(const TrainingRequest& request, const TrainingLayout& layout, Rules& rules) {
  using enum Engine;
  const Offload offload = request.offload;
  rules.refuse(request.lora_rank > 0 && !rules.is(kFsdp) && !rules.is(kDeepspeed), "has no LoRA");
  rules.refuse(request.has_8_bit_moments && (rules.is(kTorchtitan) || rules.is(kNanotron)),
               "has no 8-bit optimizer");
  rules.refuse(offload != Offload::kNothing && rules.is(kNanotron), "does not offload");
  rules.refuse(offload == Offload::kAll && rules.is(kMegatron), "offloads only the optimizer");
  rules.refuse(offload == Offload::kOptimizer && (rules.is(kFsdp) || rules.is(kTorchtitan)),
               "offloads all or nothing");
  rules.refuse(offload == Offload::kAll && layout.zero < 3, "offloads weights only under ZeRO-3");
  rules.refuse(offload != Offload::kNothing && !request.has_fp32_state &&
                   (rules.is(kMegatron) || rules.is(kDeepspeed)),
               "offloads only fp32 state");
  rules.refuse(!request.has_fp32_state && request.dtype == Dtype::kFp16,
               "needs fp32 weights to train in fp16");
}

void check_engine(const TrainingRequest& request, const TrainingLayout& layout, Rules& rules) {
  const bool is_hybrid = layout.zero > 0 && layout.shard_gpus < layout.peers();
  const bool is_narrow = element_bytes(request.dtype) < 2;
  const std::string_view type = dtype_name(request.dtype);
  switch (request.engine()) {
    case Engine::kMegatron:
      rules.refuse(layout.zero > 1 && layout.pipeline > 1, "has no ZeRO-{:g} in a pipeline",
                   layout.zero);
      rules.refuse(layout.zero != 1 && needs_precision_aware_optimizer(request),
                   "narrows or offloads its state only under ZeRO-1");
      break;
    case Engine::kTorchtitan:
      rules.refuse(layout.zero == 1, "has no ZeRO-1");
      rules.refuse(request.dtype == Dtype::kFp16 || request.dtype == Dtype::kFp4, "has no {}",
                   type);
      rules.refuse(
          layout.expert > 1 && !(divides(layout.tensor, layout.expert) &&
                                 divides(layout.expert, layout.shard_gpus * layout.tensor)),
          "shares experts only among whole tensor groups that shard together");
      rules.refuse(layout.shard_gpus < layout.context, "shards among the GPUs of a context");
      rules.refuse(
          layout.chunks > 1 && !divides(layout.pipeline * layout.chunks, request.model.layers),
          "interleaves only chunks of one size");
      break;
    case Engine::kNanotron:
      rules.refuse(layout.zero > 1 || is_hybrid, "has only ZeRO-0, and ZeRO-1 over all replicas");
      rules.refuse(layout.chunks > 1, "does not interleave");
      rules.refuse(layout.recompute == Recomputation::kSelective, "recomputes only whole layers");
      rules.refuse(is_narrow, "has no {}", type);
      break;
    case Engine::kDeepspeed:
      rules.refuse(
          layout.replicas() < layout.gpus || layout.expert > 1 || is_hybrid || layout.zero == 0,
          "is planned only for ZeRO 1 to 3 over all the GPUs");
      rules.refuse(is_narrow, "has no {}", type);
      break;
    default: break;
  }
}

}  // namespace

std::string_view engine_version(Engine engine) {
  constexpr auto kVersions = std::to_array<std::string_view>(
      {"0.36.0", "1.0.1", "1.2.1", "0.21.0", "0.2.2", "0.4", "2.11", "0.20.4"});
  static_assert(kVersions.size() == kEngineNames.size());
  return kVersions[static_cast<size_t>(engine)];
}

bool runs_on(Engine engine, const Gpu& gpu) {
  if (engine == Engine::kTrtllm) return compute_capability(gpu) >= 8;
  return tensor_flop_per_ns(gpu, Dtype::kFp16) > 0 && !(serves(engine) && is_older_than(gpu, 7.5));
}

std::string why_rejected(const ServingRequest& request, const Gpu& gpu, const Precision& precision,
                         const Layout& layout, Dtype kv_dtype) {
  const Transformer& model = request.model;
  Rules rules(request.engine(), gpu);
  check_splits(model, layout, true, rules);
  check_types(model, gpu, precision, kv_dtype, rules);
  rules.refuse(rules.is(Engine::kVllm) && layout.expert > 1 && layout.expert < layout.tensor,
               "shares experts among all of a stage's GPUs, or none");
  const bool has_stages = layout.pipeline > 1;
  rules.refuse(has_stages && request.draft_tokens > 0 && !rules.is(Engine::kVllm),
               "does not decode speculatively in a pipeline");
  rules.refuse(has_stages && request.prefills_apart && rules.is(Engine::kVllm),
               "cannot send a cache to a pipeline");
  return std::move(rules).verdict();
}

std::string why_rejected(const TrainingRequest& request, const Gpu& gpu,
                         const TrainingLayout& layout) {
  Rules rules(request.engine(), gpu);
  rules.refuse(request.dtype == Dtype::kBf16 && is_older_than(gpu, 8),
               "needs --dtype fp16 on {}, which has no bf16", gpu.name);
  check_state(request, layout, rules);
  check_engine(request, layout, rules);
  check_splits(request.model, layout, rules.is(Engine::kMegatron), rules);
  check_batch(request, layout, rules);
  return std::move(rules).verdict();
}

}  // namespace ridgeline
