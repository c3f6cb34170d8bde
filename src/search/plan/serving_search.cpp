#include <fmt/core.h>

#include <cmath>
#include <set>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "job/memory/fit.h"
#include "ridgeline/error.h"
#include "search/plan/engine_rules.h"
#include "search/plan/launch.h"
#include "search/plan/plans.h"
#include "search/plan/ranking.h"
#include "search/plan/replica.h"

namespace ridgeline {
namespace {

constexpr double kMaxUse = 0.95;      // of a full server's rate, beyond which no queue settles
constexpr double kMaxClients = 1024;  // that a search gives one replica

double mean_of(const std::vector<double>& values) {
  return sum_over(values, std::identity()) / static_cast<double>(values.size());
}

Percentiles percentiles_of(const std::vector<double>& times_ms) {
  return {quantile(times_ms, 0.5), quantile(times_ms, 0.9), quantile(times_ms, 0.99)};
}

/// Replicas that share a load: all of it, or only its prompts or its answers.
class Pool {
 public:
  enum class Role : uint8_t { kBoth, kPrefill, kDecode };
  struct Trial {
    double replicas = 1;
    ServingStats served;
    Violation violation;
    std::string why_not_fewer;
  };

  Pool(const ServingRequest& request, Replica& replica, Role role)
      : request_(request),
        replica_(replica),
        role_(role),
        load_{.prompt_tokens =
                  role == Role::kDecode ? 0 : request.input_tokens - request.prefix_tokens,
              .output_tokens = role == Role::kPrefill ? 1 : request.output_tokens,
              .length_spread = request.length_spread},
        max_rate_(request.rate_per_s ? kMaxUse * replica.max_rate_per_s(load_) : 0) {}

  Trial with(double replicas) {
    Load load = load_;
    load.rate_per_s = request_.rate_per_s.value_or(0) / replicas;
    load.concurrency = std::ceil(request_.concurrency.value_or(0) / replicas);
    Trial trial = run(load);
    trial.replicas = replicas;
    // Where the clients do not divide, some replicas have one fewer.
    if (request_.concurrency)
      trial.served.requests_per_s *= *request_.concurrency / replicas / load.concurrency;
    if (load.rate_per_s > max_rate_) {
      trial.violation = {std::max(trial.violation.factor, load.rate_per_s / max_rate_),
                         overload(replicas)};
      trial.served.running_requests =
          std::min(trial.served.running_requests, replica_.max_requests());
      trial.served.requests_per_s = max_rate_;
    }
    return trial;
  }

  /// With the fewest that keep to the limits, or else the nearest to them.
  Trial fewest(double limit) {
    Load lone = load_;
    lone.concurrency = 1;
    if (Trial alone = run(lone); alone.violation) {
      alone.violation.text = "even for a lone request, " + alone.violation.text;
      return alone;
    }
    constexpr double kMinGain = 0.97;  // from twice the replicas, for which to go on
    const double clients = std::min(kMaxClients, replica_.max_requests());
    const double least = std::ceil(request_.rate_per_s ? *request_.rate_per_s / max_rate_
                                                       : *request_.concurrency / clients);
    double too_few = least - 1;
    std::string why = too_few == 0          ? ""
                      : request_.rate_per_s ? overload(too_few)
                                            : "a replica holds " + format_count(clients, "request");
    Trial enough = with(std::min(least, limit));
    for (double more = std::ceil(least / 8); enough.violation && enough.replicas < limit;
         more *= 2) {
      std::tie(too_few, why) = std::pair(enough.replicas, enough.violation.text);
      Trial next = with(std::min(limit, too_few + more));
      const bool is_hopeless =
          more > 2 * least && next.violation.factor > kMinGain * enough.violation.factor;
      if (is_hopeless) break;
      enough = std::move(next);
    }
    while (!enough.violation && enough.replicas - too_few > 1) {
      Trial middle = with(std::floor((too_few + enough.replicas) / 2));
      middle.violation
          ? void(std::tie(too_few, why) = std::pair(middle.replicas, middle.violation.text))
          : void(enough = std::move(middle));
    }
    if (!enough.violation) enough.why_not_fewer = why;
    return enough;
  }

 private:
  std::string overload(double replicas) const {
    return fmt::format("{} full at {} requests/s", role_ == Role::kPrefill ? "prefill is" : "it is",
                       format_figure(replicas * max_rate_));
  }

  Violation violation_of(const std::vector<double>& times_ms, double max_ms,
                         std::string_view what) const {
    if (std::isinf(max_ms)) return {};
    const double usual_ms = mean_of(times_ms);
    const double tail_ms = quantile(times_ms, request_.percentile / 100);
    if (std::max(usual_ms, tail_ms) <= max_ms) return {};
    return {std::max(usual_ms, tail_ms) / max_ms,
            fmt::format(
                "{} is {} {}, over {:g}", what, format_ms(std::max(usual_ms, tail_ms)),
                usual_ms > tail_ms ? "on average" : fmt::format("at p{:g}", request_.percentile),
                max_ms)};
  }

  Trial run(const Load& load) {
    Trial trial{.served = replica_.serve(load)};
    if (role_ == Role::kPrefill) {
      const double transfer_ms = replica_.transfer_ms();
      for (double& time_ms : trial.served.ttft_ms) time_ms += transfer_ms;
    }
    if (role_ != Role::kDecode)
      trial.violation = violation_of(trial.served.ttft_ms, request_.max_ttft_ms, "TTFT");
    if (Violation slow = violation_of(trial.served.tpot_ms, request_.max_tpot_ms, "TPOT");
        slow.factor > trial.violation.factor)
      trial.violation = std::move(slow);
    return trial;
  }

  const ServingRequest& request_;
  Replica& replica_;
  Role role_;
  Load load_;
  double max_rate_;
};

std::vector<Layout> serving_layouts(const ServingRequest& request, const Platform& platform) {
  constexpr double kWidestTensor = 8;
  constexpr double kWidestExperts = 64;
  constexpr double kDeepestPipeline = 16;
  const Transformer& model = request.model;
  const double node = platform.cluster.gpus_per_node;
  std::vector<Layout> layouts;
  for (const double tensor : choices(request.tensor, std::min(kWidestTensor, node))) {
    for (const double expert : choices(request.expert, std::min(kWidestExperts, model.experts))) {
      // Engines share the experts among all of a server's GPUs, or not at all.
      const bool is_usual =
          expert == 1 || expert == tensor || (expert > tensor && (tensor == 1 || request.tensor));
      if ((!request.tensor && !divides(tensor, model.heads)) ||
          (!request.expert && !(is_usual && divides(expert, model.experts))) ||
          !divides(std::min(tensor, expert), std::max(tensor, expert)))
        continue;
      for (const double stages :
           choices(request.pipeline, std::min(kDeepestPipeline, model.layers))) {
        const Layout layout{std::max(tensor, expert) * stages, tensor, 1, expert, stages};
        const double decoding_gpus = request.gpus.value_or(0) - request.prefill_gpus.value_or(0);
        if ((!request.gpus || (divides(layout.gpus, decoding_gpus) &&
                               *request.gpus >= (request.prefills_apart ? 2 : 1) * layout.gpus)) &&
            divides(layout.gpus, request.prefill_gpus.value_or(0)))
          layouts.push_back(layout);
      }
    }
  }
  return layouts;
}

std::string describe_server(const Layout& layout, double replicas, double prefilling) {
  std::vector<std::string> parts;
  if (layout.tensor > 1) parts.push_back(fmt::format("TP{:g}", layout.tensor));
  if (layout.expert > 1) parts.push_back(fmt::format("EP{:g}", layout.expert));
  if (layout.pipeline > 1) parts.push_back(fmt::format("PP{:g}", layout.pipeline));
  const std::string one = parts.empty() ? "TP1" : join(parts, " ");
  return prefilling > 0 ? fmt::format("({:g} prefill + {:g}) x {}", prefilling, replicas, one)
         : replicas > 1 ? fmt::format("{:g} x {}", replicas, one)
                        : one;
}

std::vector<std::string> unchecked_in(const ServingRequest& request, const Layout& layout,
                                      const Platform& platform, const Precision& precision) {
  std::vector<std::string> unchecked;
  const auto note = [&](bool is_used, const char* what) {
    if (is_used) unchecked.emplace_back(what);
  };
  note(request.rate_per_s.has_value(), "the queue under random arrivals");
  note(layout.pipeline > 1, "pipelines");
  note(layout.gpus > std::min(8.0, platform.cluster.gpus_per_node), "a server beyond one node");
  note(request.prefix_tokens > 0, "prefix caching");
  note(request.draft_tokens > 0, "speculative decoding");
  note(request.prefills_apart, "separate prefill GPUs");
  note(is_one_of(precision.name, {"int4", "int8", "fp32"}), "this type of weights");
  note(precision.dtype == Dtype::kFp4 && platform.machine.gpu->fp4_tflops == 0,
       "fp4 on a GPU with no fp4 tensor cores");
  note(platform.machine.clock_policy.power_limit_w.has_value(), "a power limit");
  return unchecked;
}

/// What would keep a server from starting.
Violation obstacle_to(const ServingRequest& request, const Gpu& gpu, const Precision& precision,
                      const Layout& layout, const Replica& replica) {
  const Violation no_room = memory_violation(replica.least_memory(), gpu);
  Violation rejected = rejection(why_rejected(request, gpu, precision, layout, replica.kv_dtype()));
  rejected.factor += no_room.factor;
  return rejected.text.empty() ? no_room : rejected;
}

Candidate<ServingCase> try_server(const ServingRequest& request, const GpuOption& option,
                                  const Precision& precision, const Layout& layout,
                                  Replica& replica) {
  using Role = Pool::Role;
  const Violation obstacle = obstacle_to(request, option.gpu(), precision, layout, replica);
  const double limit =
      std::floor(request.gpus.value_or(std::max(kMaxSearchedGpus, 2 * layout.gpus)) / layout.gpus);
  const auto fill = [&](Role role, Given replicas, double room) {
    Pool pool(request, replica, role);
    return replicas || obstacle ? pool.with(replicas.value_or(1)) : pool.fewest(room);
  };
  Pool::Trial prefill{.replicas = 0};
  if (request.prefills_apart)
    prefill = fill(Role::kPrefill,
                   request.prefill_gpus ? Given(*request.prefill_gpus / layout.gpus) : Given(),
                   limit - 1);
  const Pool::Trial decode = fill(request.prefills_apart ? Role::kDecode : Role::kBoth,
                                  request.gpus ? Given(limit - prefill.replicas) : Given(), limit);
  const ServingStats& served = decode.served;
  const std::vector<double>& ttft_ms = (request.prefills_apart ? prefill : decode).served.ttft_ms;
  const double replicas = prefill.replicas + decode.replicas;

  ServingCase found;
  found.gpus = static_cast<int>(replicas * layout.gpus);
  found.prefill_gpus = static_cast<int>(prefill.replicas * layout.gpus);
  found.replicas = static_cast<int>(replicas);
  found.tensor_parallel = static_cast<int>(layout.tensor);
  found.pipeline_parallel = static_cast<int>(layout.pipeline);
  found.expert_parallel = static_cast<int>(layout.expert);
  found.layout = describe_server(layout, decode.replicas, prefill.replicas);
  if (request.precisions.size() > 1) found.layout += ", " + precision.name;
  found.weights = precision.name;
  found.kv_dtype = dtype_name(replica.kv_dtype());
  found.tpot_ms = mean_of(served.tpot_ms);
  found.tpot_ms_range = range_about(found.tpot_ms, option.platform, request.model);
  found.tpot = percentiles_of(served.tpot_ms);
  found.ttft_ms = mean_of(ttft_ms);
  const double spread = std::exp(kFirstTokenUncertainty);
  found.ttft_ms_range = {found.ttft_ms / spread, found.ttft_ms * spread};
  found.ttft = percentiles_of(ttft_ms);
  found.requests_per_s = served.requests_per_s * decode.replicas;
  found.tokens_s_gpu = found.requests_per_s * request.output_tokens / found.gpus;
  found.running_requests = served.running_requests;
  found.most_requests = std::max(0.0, std::floor(replica.cache_requests()));
  found.memory = fits(replica.least_memory(), option.gpu())
                     ? replica.memory(std::min(served.running_requests, found.most_requests))
                     : replica.least_memory();
  found.power_w =
      replica.idle_w() +
      (prefill.replicas * prefill.served.active_w + decode.replicas * served.active_w) / replicas;
  found.why_not_fewer = decode.why_not_fewer.empty() ? prefill.why_not_fewer : decode.why_not_fewer;
  write_launch(request, option.platform, precision, layout, replica, found);
  found.unchecked = unchecked_in(request, layout, option.platform, precision);
  const Violation violation = obstacle ? obstacle
                              : prefill.violation.factor > decode.violation.factor
                                  ? prefill.violation
                                  : decode.violation;
  complete(found, option, request, violation);
  const double answer_ms = found.ttft_ms + (request.output_tokens - 1) * found.tpot_ms;
  return {std::move(found), violation.factor, answer_ms,
          describe_server(layout, 1, 0) + precision.name};
}

/// Layouts that would not start are timed only if none would.
void search_servers(const ServingRequest& request, const GpuOption& option,
                    const Precision& precision, SearchResult<ServingCase>& result) {
  std::vector<Layout> layouts = serving_layouts(request, option.platform);
  std::ranges::stable_sort(layouts, {}, &Layout::gpus);
  std::optional<std::pair<double, Layout>> nearest;
  bool has_fitted = false;
  double enough_gpus = INFINITY;
  // A pipeline is worth its latency only while the weights crowd out the cache.
  std::set<std::pair<double, double>> roomy;
  for (const Layout& layout : layouts) {
    if (layout.gpus > 2 * enough_gpus && !request.wants_speed) break;
    if (roomy.contains({layout.tensor, layout.expert})) continue;
    ++result.tried;
    Replica replica(request, option.platform, precision, layout);
    if (const Violation obstacle = obstacle_to(request, option.gpu(), precision, layout, replica)) {
      if (!nearest || obstacle.factor < nearest->first) nearest = {obstacle.factor, layout};
      continue;
    }
    const MemoryUse least = replica.least_memory();
    if (least.total_mib() < spare_mib(least, option.gpu()))
      roomy.emplace(layout.tensor, layout.expert);
    has_fitted = true;
    Candidate<ServingCase> candidate = try_server(request, option, precision, layout, replica);
    if (candidate.violation == 0) enough_gpus = std::min<double>(enough_gpus, candidate.found.gpus);
    result.candidates.push_back(std::move(candidate));
  }
  if (!has_fitted && nearest) {
    Replica replica(request, option.platform, precision, nearest->second);
    result.candidates.push_back(try_server(request, option, precision, nearest->second, replica));
  }
}

std::string why_server_lost(const ServingCase& candidate, const ServingCase& best,
                            const ServingRequest& request) {
  const auto answer_ms = [&](const ServingCase& one) {
    return one.ttft_ms + (request.output_tokens - 1) * one.tpot_ms;
  };
  const std::string loss = request.wants_speed ? "" : describe_loss(candidate, best);
  if (loss.empty())
    return "an answer takes " +
           describe_excess(answer_ms(candidate) / answer_ms(best), "longer", "as long");
  if (!candidate.why_not_fewer.empty())
    return loss + "; with fewer replicas, " + candidate.why_not_fewer;
  return loss + (candidate.gpus > best.gpus ? "; even one replica has room to spare"
                 : candidate.cost_per_hour > best.cost_per_hour ? "; its price is higher"
                                                                : "; it outputs fewer tokens");
}

void add_serving_assumptions(const ServingRequest& request, ServingPlan& plan) {
  plan.assumptions.push_back(fmt::format(
      "{} Lengths vary by {} either way, and a pass takes up to {} tokens.",
      request.rate_per_s
          ? "Requests arrive at random times, and go to replicas at random."
          : "The clients start together, and each sends ten requests, as a benchmark's do.",
      format_percent(request.length_spread), format_count(request.batch_tokens)));
  if (request.model.experts > 1)
    plan.assumptions.emplace_back(
        "Experts are as unevenly used as by a benchmark's random prompts. Real text may reach more "
        "of them.");
  if (request.draft_tokens > 0)
    plan.assumptions.push_back(fmt::format("Each draft is accepted with a chance of {}.",
                                           format_percent(request.acceptance)));
  if (any_in(request.precisions,
             [&](const Precision& one) { return one.quantisation.main && !one.is_own; }))
    plan.assumptions.emplace_back("The accuracy of the quantised model is not checked.");
}

}  // namespace

ServingPlan plan_for(const ServingRequest& request) {
  Ranking<ServingCase> ranking(request, [&](const GpuOption& option) {
    SearchResult<ServingCase> result;
    for (const Precision& precision : request.precisions)
      search_servers(request, option, precision, result);
    return result;
  });
  if (ranking.empty())
    throw Error(
        "no layout uses exactly those GPUs. A server has the larger of --tensor-parallel and "
        "--expert-parallel, which must divide one another, times --pipeline-parallel. Give --gpus "
        "and --prefill-gpus as multiples of that.");
  ServingPlan plan = std::move(ranking).finish();
  for (size_t i = 1; i < plan.cases.size(); ++i)
    plan.cases[i].lost_because = why_server_lost(plan.cases[i], plan.cases[0], request);
  add_serving_assumptions(request, plan);
  suggest_other_count(request, plan);
  return plan;
}

}  // namespace ridgeline
