#include <fmt/core.h>

#include <cmath>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "job/memory/fit.h"
#include "machine/cost/failures.h"
#include "machine/hardware/rates.h"
#include "ridgeline/error.h"
#include "search/plan/engine_rules.h"
#include "search/plan/launch.h"
#include "search/plan/plans.h"
#include "search/plan/ranking.h"
#include "search/plan/training_step.h"

namespace ridgeline {
namespace {

constexpr double kMsPerDay = 86'400'000;

std::string describe_sharding(const TrainingLayout& layout) {
  if (layout.peers() == 1) return "";
  const bool is_hybrid = layout.zero > 0 && layout.shard_gpus < layout.peers();
  return fmt::format("ZeRO-{:g}", layout.zero) +
         (is_hybrid ? fmt::format(" in {:g}s", layout.shard_gpus) : "");
}

/// "TP2 PP4x5 ZeRO-1" or, without sizes, "TP PP".
std::string describe_split(const TrainingLayout& layout, bool has_sizes) {
  std::vector<std::string> parts;
  for (const auto& [name, size] : {std::pair{"TP", layout.tensor},
                                   {"CP", layout.context},
                                   {"EP", layout.expert},
                                   {"PP", layout.pipeline}}) {
    if (size > 1) parts.push_back(has_sizes ? fmt::format("{}{:g}", name, size) : name);
  }
  if (has_sizes && layout.chunks > 1) parts.back() += fmt::format("x{:g}", layout.chunks);
  if (layout.peers() > 1 && (has_sizes || parts.empty()))
    parts.push_back(describe_sharding(layout));
  return parts.empty() ? "no parallelism" : join(parts, " ");
}

/// Tries every layout on one kind of GPU that its engine has, and the request allows.
class TrainingSearch {
 public:
  TrainingSearch(const TrainingRequest& request, const GpuOption& option)
      : request_(request),
        offer_(option),
        model_(request.model),
        engine_(request.engine()),
        steps_(request, option.platform) {}

  SearchResult<TrainingCase> run() {
    for (const double gpus : choices(request_.gpus, kMaxSearchedGpus)) {
      for (const TrainingLayout& split : splits(gpus)) try_split(split);
    }
    SearchResult<TrainingCase> result{.tried = tried_};
    for (const auto& [kind, best] : best_)
      result.candidates.push_back(candidate(best.layout, kind));
    return result;
  }

 private:
  struct Best {
    TrainingLayout layout;
    std::pair<double, double> rank;  // the memory that it needs if that is too much, and its step
  };

  std::vector<TrainingLayout> splits(double gpus) const {
    constexpr double kWidestTensor = 8;
    constexpr double kMinContext = 4096;
    constexpr double kMaxWays = 64;
    const bool only_shards = engine_ == Engine::kFsdp || engine_ == Engine::kDeepspeed;
    const bool has_all = engine_ == Engine::kMegatron || engine_ == Engine::kTorchtitan;
    std::vector<TrainingLayout> found;
    const double node = offer_.platform.cluster.gpus_per_node;
    for (const double tensor :
         choices(request_.tensor, only_shards ? 1 : std::min(kWidestTensor, node))) {
      if (!request_.tensor && !(divides(tensor, model_.heads) && divides(tensor, model_.kv_heads)))
        continue;
      for (const double context :
           choices(request_.context, has_all ? request_.length / kMinContext : 1)) {
        for (const double stages :
             choices(request_.pipeline, only_shards ? 1 : std::min(kMaxWays, model_.layers / 2))) {
          for (const double expert :
               choices(request_.expert, has_all ? std::min(kMaxWays, model_.experts) : 1)) {
            const TrainingLayout layout{{gpus, tensor, context, expert, stages}};
            if (divides(tensor * context * stages, gpus) &&
                divides(std::max(tensor, expert) * stages, gpus) &&
                (request_.expert || divides(expert, model_.experts)) &&
                takes_batch(layout.replicas()))
              found.push_back(layout);
          }
        }
      }
    }
    return found;
  }

  /// A layout that is given whole may leave some replicas short.
  bool takes_batch(double samples) const {
    return divides(samples, request_.batch) ||
           (request_.is_whole() && request_.pipeline && samples <= request_.batch);
  }

  std::vector<std::pair<double, double>> shardings(const TrainingLayout& layout) const {
    std::vector<double> stages{0, 1, 2, 3};
    if (engine_ == Engine::kTorchtitan) stages = {3};
    if (engine_ == Engine::kFsdp) stages = {0, 2, 3};
    if (engine_ == Engine::kNanotron || (engine_ == Engine::kMegatron && layout.pipeline > 1))
      stages = {0, 1};
    if (layout.peers() == 1) stages = {0};
    if (engine_ == Engine::kDeepspeed) stages = {1, 2, 3};
    if (request_.offload == Offload::kAll) stages = {3};
    if (engine_ == Engine::kMegatron && needs_precision_aware_optimizer(request_)) stages = {1};
    const double in_node = std::floor(offer_.platform.cluster.gpus_per_node / layout.tensor);
    std::vector<std::pair<double, double>> found;
    for (const double zero : request_.zero ? std::vector{*request_.zero} : stages) {
      if (request_.shard_gpus) {
        if (zero > 0 && divides(*request_.shard_gpus, layout.peers()))
          found.emplace_back(zero, *request_.shard_gpus);
        continue;
      }
      found.emplace_back(zero, zero > 0 ? layout.peers() : 1);
      if (!request_.zero && engine_ != Engine::kDeepspeed && zero == 3 && in_node > 1 &&
          in_node < layout.peers() && divides(in_node, layout.peers()))
        found.emplace_back(zero, in_node);
    }
    return found;
  }

  std::vector<double> chunkings(const TrainingLayout& layout) const {
    constexpr int kMaxChunks = 8;
    if (layout.pipeline == 1) return {1};
    if (request_.chunks) return {*request_.chunks};
    std::vector<double> found{1};
    for (int chunks = 2; chunks <= kMaxChunks && engine_ != Engine::kNanotron; ++chunks) {
      if (divides(layout.pipeline * chunks, model_.layers) &&
          divides(layout.pipeline, layout.microbatches))
        found.push_back(chunks);
    }
    return found;
  }

  void try_split(TrainingLayout layout) {
    constexpr double kMaxTokens = 65536;  // on one GPU at once: more gains nothing
    const double limit =
        std::min(request_.batch / layout.replicas(), kMaxTokens * layout.context / request_.length);
    for (const auto& [zero, shard_gpus] : shardings(layout)) {
      std::tie(layout.zero, layout.shard_gpus) = std::pair(zero, shard_gpus);
      Best* best = nullptr;
      for (const double microbatch : choices(request_.microbatch, limit)) {
        if (!takes_batch(microbatch * layout.replicas())) break;
        layout.cut_batch(request_.batch, microbatch);
        for (const double chunks : chunkings(layout)) {
          layout.chunks = chunks;
          Best one = with_least_recomputation(layout);
          if (!why_rejected(request_, offer_.gpu(), layout).empty()) one.rank.first += kRejected;
          if (best == nullptr) best = &best_.try_emplace(kind_of(layout), one).first->second;
          if (one.rank < best->rank) *best = one;
        }
      }
    }
  }

  /// Recomputing never gains time, so it is tried only if the layout does not fit without.
  Best with_least_recomputation(TrainingLayout layout) {
    using enum Recomputation;
    Best best{layout, {INFINITY, 0}};
    double lacking_mib = 0;
    for (const Recomputation recompute : {kNothing, kSelective, kLayers}) {
      if (request_.recompute ? recompute != request_.recompute
                             : recompute == kSelective && engine_ != Engine::kMegatron &&
                                   engine_ != Engine::kTorchtitan)
        continue;
      ++tried_;
      layout.recompute = recompute;
      const MemoryUse use = steps_.memory(layout);
      const double spare = spare_mib(use, offer_.gpu());
      if (recompute == kNothing) lacking_mib = -spare;
      Best one{layout, {use.total_mib(), 0}};
      if (fits(use, offer_.gpu())) {
        // Megatron can recompute only the first layers of each chunk.
        if (recompute == kLayers && lacking_mib > 0 && spare > 0 && engine_ == Engine::kMegatron) {
          const double layers = std::ceil(model_.layers / layout.pipeline / layout.chunks);
          one.layout.recomputed_share =
              std::ceil(layers * lacking_mib / (lacking_mib + spare)) / layers;
          if (!fits(steps_.memory(one.layout), offer_.gpu()))
            one.layout.recomputed_share = std::min(1.0, one.layout.recomputed_share + 1 / layers);
          if (!fits(steps_.memory(one.layout), offer_.gpu())) one.layout.recomputed_share = 1;
        }
        one.rank = {0, steps_.step(one.layout).total_ms()};
      }
      best = std::min(best, one, [](const Best& a, const Best& b) { return a.rank < b.rank; });
      if (one.rank.first == 0 && recompute == kNothing) break;
    }
    return best;
  }

  std::string kind_of(const TrainingLayout& layout) const {
    return request_.gpus ? describe_split(layout, false) : fmt::format("{:g}", layout.gpus);
  }

  std::vector<std::string> unchecked_in(const TrainingLayout& layout) const {
    constexpr double kLargestRun = 512;
    std::vector<std::string> unchecked;
    const auto note = [&](bool is_used, const char* what) {
      if (is_used) unchecked.emplace_back(what);
    };
    note(request_.lora_rank > 0, "LoRA");
    note(engine_ == Engine::kDeepspeed, "this engine");
    note(request_.offload != Offload::kNothing, "offloading");
    note(request_.has_8_bit_moments, "an 8-bit optimizer");
    note(layout.zero > 0 && layout.shard_gpus < layout.peers(), "hybrid sharding");
    note(layout.zero == 2 && engine_ != Engine::kFsdp, "ZeRO-2 in this engine");
    note(layout.context > 1 && engine_ != Engine::kTorchtitan,
         "context parallelism in this engine");
    note(model_.experts > 1 && engine_ != Engine::kMegatron, "experts in this engine");
    note(request_.compiles && engine_ == Engine::kFsdp, "compiling in this engine");
    note(model_.latent.kv_rank > 0, "training with latent attention");
    note(model_.has(Transformer::Mixer::kRecurrence), "training with linear attention");
    note(request_.dtype == Dtype::kFp4 &&
             (engine_ != Engine::kMegatron || offer_.gpu().name != "GB200"),
         "fp4, except in Megatron on a GB200");
    note(layout.gpus > kLargestRun, "over 512 GPUs");
    return unchecked;
  }

  double days_for(const TrainingLayout& layout, double step_ms) const {
    const Cluster& cluster = offer_.platform.cluster;
    const double useful =
        cluster.gpu_mtbf_hours > 0
            ? reliability_of(cluster, layout.gpus, layout.gpus).restarting_fraction
            : 1;
    return *request_.tokens / request_.batch / request_.length * step_ms / kMsPerDay / useful;
  }

  Candidate<TrainingCase> candidate(const TrainingLayout& layout, const std::string& kind) {
    const Gpu& gpu = offer_.gpu();
    const TrainingSteps::Step step = steps_.step(layout);
    TrainingCase found;
    const auto whole = [](double number) { return static_cast<int>(number); };
    found.gpus = whole(layout.gpus);
    found.replicas = whole(layout.replicas());
    found.tensor_parallel = whole(layout.tensor);
    found.pipeline_parallel = whole(layout.pipeline);
    found.expert_parallel = whole(layout.expert);
    found.context_parallel = whole(layout.context);
    found.chunks = whole(layout.chunks);
    found.zero = whole(layout.zero);
    found.shard_gpus = whole(layout.shard_gpus);
    found.microbatch = whole(layout.microbatch);
    found.microbatches = whole(layout.microbatches);
    found.recompute = recomputation_name(layout.recompute);
    if (layout.recompute == Recomputation::kLayers)
      found.recomputed_layers = whole(std::round(layout.recomputed_share * model_.layers));
    found.layout = describe_split(layout, true);
    found.memory = steps_.memory(layout);
    if (request_.offload != Offload::kNothing)
      found.host_memory_gib = steps_.host_bytes(layout) / kBytesPerGib;
    found.time = step.time;
    found.step_ms = step.total_ms();
    found.step_ms_range = range_about(found.step_ms, offer_.platform, model_, request_.offload);
    found.tokens_s_gpu = 1e3 * request_.batch * request_.length / layout.gpus / found.step_ms;
    if (sample_flop_ == 0) sample_flop_ = steps_.sample_flop();
    // Frozen weights in fp8 are multiplied in fp8, whatever the adapters' type.
    const bool has_fp8 = model_.quantisation.main.dtype == Dtype::kFp8;
    const double peak =
        std::max({tensor_flop_per_ns(gpu, request_.dtype),
                  has_fp8 ? tensor_flop_per_ns(gpu, Dtype::kFp8) : 0,
                  tensor_flop_per_ns(gpu, Dtype::kFp16), vector_flop_per_ns(gpu, Dtype::kFp16)});
    found.mfu = request_.batch * sample_flop_ / layout.gpus / (peak * found.step_ms * kNsPerMs);
    if (step.power) found.power_w = step.power->power_w;
    if (request_.tokens) found.days = days_for(layout, found.step_ms);
    if (found.days && offer_.price) found.cost = *found.days * 24 * *offer_.price * layout.gpus;
    write_launch(request_, offer_.platform, layout, steps_.last_stage_layers(layout), found);
    found.unchecked = unchecked_in(layout);
    Violation violation = rejection(why_rejected(request_, gpu, layout));
    if (!violation) violation = memory_violation(found.memory, gpu);
    if (!violation && found.days > request_.max_days)
      violation = {*found.days / request_.max_days,
                   fmt::format("it takes {} days, over {:g}", format_figure(*found.days),
                               request_.max_days)};
    complete(found, offer_, request_, violation);
    return {found, violation.factor, found.step_ms, kind};
  }

  const TrainingRequest& request_;
  const GpuOption& offer_;
  const Transformer& model_;
  Engine engine_;
  TrainingSteps steps_;
  std::map<std::string, Best> best_;
  int tried_ = 0;
  double sample_flop_ = 0;
};

/// The part of the step in which the candidate spends the most time, or money, beyond the best.
std::string why_trainer_lost(const TrainingCase& candidate, const TrainingCase& best,
                             bool by_time) {
  std::string loss = by_time
                         ? describe_excess(candidate.step_ms / best.step_ms, "longer", "as long")
                         : describe_loss(candidate, best);
  if (loss.empty()) return "it is no faster";
  const double scale = by_time ? 1 : static_cast<double>(candidate.gpus) / best.gpus;
  const bool costs_more =
      !by_time && candidate.cost_per_hour && scale * candidate.step_ms <= best.step_ms;
  if (costs_more) return loss + ": its speed does not make up for its price";
  if (scale * candidate.step_ms <= best.step_ms) return loss;
  const auto excess = [&](double TrainingTime::*part) {
    return scale * candidate.time.*part - best.time.*part;
  };
  const auto worst = std::max({&TrainingTime::compute_ms, &TrainingTime::communication_ms,
                               &TrainingTime::bubble_ms, &TrainingTime::host_ms},
                              [&](auto a, auto b) { return excess(a) < excess(b); });
  const std::string part = format_percent(candidate.time.*worst / candidate.step_ms);
  if (worst == &TrainingTime::communication_ms) return loss + ": " + part + " is communication";
  if (worst == &TrainingTime::bubble_ms) return loss + ": " + part + " is bubble";
  if (worst == &TrainingTime::host_ms) return loss + ": " + part + " is waiting for the host";
  return loss + (candidate.recompute != "none" && candidate.recompute != best.recompute
                     ? ": it recomputes to fit"
                 : candidate.gpu != best.gpu             ? ": its kernels are slower"
                 : candidate.zero == 0 && best.zero > 0  ? ": each GPU updates all weights"
                 : by_time && candidate.gpus < best.gpus ? ": it has fewer GPUs"
                                                         : ": its kernels are less efficient");
}

}  // namespace

TrainingPlan plan_for(const TrainingRequest& request) {
  Ranking<TrainingCase> ranking(
      request, [&](const GpuOption& option) { return TrainingSearch(request, option).run(); });
  if (ranking.empty())
    throw Error(
        "no layout uses exactly those GPUs for that batch. --gpus must be a multiple of the "
        "tensor, context and pipeline sizes together, and of the expert and pipeline sizes. What "
        "is left are replicas: --batch must be a multiple of them times --microbatch, and "
        "--shard-gpus must divide them.");
  TrainingPlan plan = std::move(ranking).finish();
  for (size_t i = 1; i < plan.cases.size(); ++i)
    plan.cases[i].lost_because =
        why_trainer_lost(plan.cases[i], plan.cases[0], request.wants_speed);
  plan.assumptions.push_back(
      fmt::format("The optimizer is Adam, with {} state. Data is always ready{}.",
                  request.has_8_bit_moments ? "8-bit"
                  : request.has_fp32_state  ? "fp32"
                                            : "16-bit",
                  request.model.experts > 1 ? ", and tokens are routed evenly" : ""));
  if (request.tokens && request.options[0].platform.cluster.gpu_mtbf_hours == 0)
    plan.assumptions.emplace_back(
        "No time goes to checkpoints or failures. --cluster can add those.");
  suggest_other_count(request, plan);
  if (plan.cases.empty() && !plan.ruled_out[0].fits && request.offload == Offload::kNothing)
    plan.impossible += " --optimizer adam8bit, --offload and --lora-rank need less memory.";
  return plan;
}

}  // namespace ridgeline
