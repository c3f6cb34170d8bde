#include "search/plan/replica.h"

#include <cmath>

#include "base/numbers.h"
#include "frontends/config/transformer_job.h"
#include "job/memory/fit.h"
#include "job/transformer/blocks.h"
#include "machine/hardware/rates.h"
#include "predict/parallel/schedule.h"

namespace ridgeline {
namespace {

constexpr double kPageTokens = 16;
constexpr double kFewClients = 8;  // at which they are half as much in step as many are
constexpr double kDefaultMaxRequests = 1024;
constexpr double kMaxHeldPasses = 25;
constexpr double kWorkspaceMib = 2048;  // graphs, the collectives' buffers and the sampler's

/// The points of a geometric grid through `anchor` on each side of a value, and its place between.
struct Bracket {
  double low = 0;
  double high = 0;
  double place = 0;
};
Bracket bracket(double value, double anchor, int bits) {
  if (value <= 0) return {};
  const int power = std::ilogb(value / anchor);
  const double low = std::ldexp(anchor, power - (power % bits + bits) % bits);
  const double high = std::ldexp(low, bits);
  return {low, high, (value - low) / (high - low)};
}

template <typename At>
PassCost interpolate(Bracket between, At at) {
  const PassCost low = at(between.low);
  if (between.place == 0) return low;
  const PassCost high = at(between.high);
  return {low.time_ms + between.place * (high.time_ms - low.time_ms),
          low.energy_j + between.place * (high.energy_j - low.energy_j)};
}

/// The models with over 128 experts route more evenly. So must those with few, as no expert can
/// take more than every token.
double routing_evenness(const Transformer& model, const EngineCosts& costs) {
  constexpr double kUsualExperts = 128;
  const double size = std::max(1.0, model.experts / kUsualExperts);
  return costs.routing_evenness * size * size +
         model.active_experts / std::max(1.0, model.experts - model.active_experts);
}

Dtype usual_cache_type(const Transformer& model, const Precision& precision, const Gpu& gpu) {
  const bool is_narrow = element_bytes(precision.dtype) < 2 ||
                         precision.quantisation.has_fp8_cache ||
                         model.has(Transformer::Mixer::kCompressed);
  return is_narrow && tensor_flop_per_ns(gpu, Dtype::kFp8) > 0 ? Dtype::kFp8 : Dtype::kBf16;
}

Transformer one_layer_of(Transformer model) {
  model.token_cache_bytes /= model.layers;
  model.vision_parameters = 0;
  model.pattern = {model.layer(static_cast<size_t>(model.layers) - 1)};
  model.layers = 1;
  model.ties_embeddings = true;
  return model;
}

}  // namespace

Replica::Replica(const ServingRequest& request, const Platform& platform,
                 const Precision& precision, const Layout& layout)
    : request_(request),
      platform_(platform),
      model_(request.model),
      dtype_(precision.dtype),
      kv_dtype_(
          request.kv_dtype.value_or(usual_cache_type(model_, precision, *platform.machine.gpu))),
      layout_(layout) {
  model_.quantisation = precision.quantisation;
  if (request.draft_tokens > 0) drafter_ = request.draft_model.value_or(one_layer_of(model_));
  const double prefix_bytes = request.prefix_tokens > 0 ? cache_bytes(request.prefix_tokens) : 0;
  fixed_ = held(step_of(0, request.batch_tokens));
  fixed_.kv_cache_mib = prefix_bytes / kBytesPerMib;
  fixed_.other_mib = kWorkspaceMib;
  // TensorRT-LLM sets aside the pages of a whole answer. The others take them as they go.
  const double answer = request.output_tokens / (platform.engine == Engine::kTrtllm ? 1 : 2);
  const double tokens = kPageTokens * std::ceil((request.input_tokens + answer) / kPageTokens);
  const double whole_bytes = cache_bytes(tokens);
  request_bytes_ =
      std::max(whole_bytes - prefix_bytes, whole_bytes * (1 - request.prefix_tokens / tokens));
  cache_requests_ = spare_mib(fixed_, *platform.machine.gpu) * kBytesPerMib / request_bytes_;
  if (cache_requests_ >= 1) cache_requests_ *= layout.replicas();
}

double Replica::cache_bytes(double tokens) const {
  TransformerStep step = step_of(1, 0);
  step.piggybacked = {1, tokens};
  return held(step).kv_cache_mib * kBytesPerMib;
}

MemoryUse Replica::held(const TransformerStep& step) const {
  MemoryUse whole = memory_of(model_, step);
  const MemoryUse drafter = drafter_ ? memory_of(*drafter_, step) : MemoryUse();
  whole.weights_mib += drafter.weights_mib;
  whole.kv_cache_mib += drafter.kv_cache_mib;
  return peak_memory(even_microbatch(model_.layers, whole, 0), layout_, platform_);
}

MemoryUse Replica::memory(double requests) const {
  MemoryUse use = fixed_;
  use.kv_cache_mib += std::max(1.0, requests / layout_.replicas()) * request_bytes_ / kBytesPerMib;
  return use;
}

MemoryUse Replica::least_memory() const {
  MemoryUse use = memory(1);
  use.kv_cache_mib =
      std::max(use.kv_cache_mib, cache_bytes(request_.longest_tokens()) / kBytesPerMib);
  return use;
}

double Replica::max_requests() const {
  // Each request that runs has a token in every pass, and its drafts.
  const double in_a_pass = std::floor(request_.batch_tokens / (1 + request_.draft_tokens));
  const double allowed = std::min(in_a_pass * layout_.replicas(),
                                  request_.max_requests.value_or(request_.concurrency.value_or(
                                      kDefaultMaxRequests * batches())));
  // What does not fit is timed as if it did.
  return cache_requests_ < 1 ? allowed : std::min(allowed, std::floor(cache_requests_));
}

double Replica::idle_w() const { return platform_.machine.gpu->idle_w; }

double Replica::transfer_ms() const {
  return platform_.kernels().collective_ns(
             Collective::kSendRecv, cache_bytes(request_.input_tokens),
             group_on(platform_.cluster, 2, platform_.cluster.gpus_per_node)) /
         kNsPerMs;
}

/// The copies of the attention keep step, and their scheduler gives them their prompts together.
TransformerStep Replica::step_of(double decoding, double prompt_tokens) const {
  const double fresh = request_.input_tokens - request_.prefix_tokens;
  const double queries = std::min(prompt_tokens, fresh);
  const double verified = 1 + request_.draft_tokens;
  return {.mode = TransformerStep::Mode::kPrefill,
          .batch = prompt_tokens > 0 ? prompt_tokens / queries : 0,
          .length = request_.input_tokens - (fresh - queries) / 2,
          .dtype = dtype_,
          .is_fused = true,
          .tensor_ways = layout_.tensor,
          .kv_dtype = kv_dtype_,
          .queries = queries,
          .piggybacked = {decoding, request_.input_tokens + request_.output_tokens / 2, verified},
          .expert_ways = layout_.expert,
          .routing_evenness = routing_evenness(model_, platform_.costs)};
}

PassCost Replica::replay(const Transformer& model, const TransformerStep& step) const {
  const Job job = job_of(blocks_of(model, step), step, platform_);
  const Replay replayed(job.program, job.machine);
  const Power power = active_power(replayed, job.machine).value_or(Power());
  return {replayed.step_ms(), power.energy_j, power.sm_mhz.value_or(0)};
}

PassCost Replica::pass_at(double decoding, double prompt_tokens) {
  const auto [entry, is_new] = replayed_.try_emplace({decoding, prompt_tokens});
  PassCost& cost = entry->second;
  if (!is_new) return cost;
  TransformerStep step = step_of(decoding, prompt_tokens);
  cost = replay(model_, step);
  if (layout_.pipeline * layout_.microbatches > 1) {
    const Microbatch pass{.layers = model_.layers,
                          .boundary_bytes = 2 * tokens_in(step) * model_.hidden / layout_.tensor,
                          .layer_time = {cost.time_ms * kNsPerMs / model_.layers}};
    cost.time_ms = schedule_step(pass, layout_, platform_).total_ms();
  }
  const auto draft = [&](double times) {
    const PassCost one = replay(*drafter_, step);
    cost = {cost.time_ms + times * one.time_ms, cost.energy_j + times * one.energy_j};
  };
  if (!drafter_) return cost;
  draft(1);
  step = step_of(decoding, 0);
  step.piggybacked.queries = 1;
  if (decoding > 0) draft(request_.draft_tokens - 1);
  return cost;
}

PassCost Replica::pass(double decoding, double prompt_tokens) {
  // Beside a prompt, the requests that decode matter less, and a coarser grid will do.
  const Bracket requests = bracket(decoding, 1, prompt_tokens > 0 ? 3 : 1);
  return interpolate(bracket(prompt_tokens, request_.input_tokens - request_.prefix_tokens, 1),
                     [&](double tokens) {
                       return interpolate(requests,
                                          [&](double count) { return pass_at(count, tokens); });
                     });
}

Scheduler Replica::scheduler(const Load& load) const {
  const EngineCosts& costs = platform_.costs;
  double tokens_per_pass = 0;
  for (int accepted = 0; accepted <= request_.draft_tokens; ++accepted)
    tokens_per_pass += std::pow(request_.acceptance, accepted);
  return {
      .batch_tokens = request_.batch_tokens,
      .max_requests = std::ceil(max_requests() / batches()),
      .cache_requests = cache_requests_ < 1 ? INFINITY : cache_requests_ / batches(),
      .mixes = platform_.engine != Engine::kSglang,
      .cuts_prompts =
          platform_.engine != Engine::kTrtllm || request_.input_tokens > request_.batch_tokens,
      .tokens_per_pass = tokens_per_pass,
      .front_end_ms = (costs.front_end_ns + request_.input_tokens * costs.tokenising_ns) / kNsPerMs,
      .first_token_passes = costs.first_token_passes,
      .joining_passes =
          costs.joining_passes * share(load.concurrency, load.concurrency + kFewClients),
      .holds_prompts = platform_.engine == Engine::kSglang};
}

ServingStats Replica::serve(Load load) {
  const double clients = load.concurrency;
  load.rate_per_s /= batches();
  load.concurrency = std::ceil(clients / batches());
  ServingStats served =
      ridgeline::serve(load, scheduler(load), std::bind_front(&Replica::pass, this));
  const double busy = clients > 0 ? clients / load.concurrency : batches();
  served.requests_per_s *= busy;
  served.running_requests *= busy;
  if (layout_.replicas() > 1 && clients != 1 && load.prompt_tokens > 0) {
    // A prompt is held until the other copies have one too, or for so many passes.
    const double gap_ms = 1e3 * busy / served.requests_per_s;
    const double held_ms = std::min(gap_ms / 2, kMaxHeldPasses * pass(1, 0).time_ms);
    for (double& time_ms : served.ttft_ms) time_ms += held_ms;
  }
  served.active_w *= busy / batches();
  return served;
}

double Replica::max_rate_per_s(const Load& load) {
  return batches() *
         ridgeline::max_rate_per_s(load, scheduler(load), std::bind_front(&Replica::pass, this));
}

}  // namespace ridgeline
