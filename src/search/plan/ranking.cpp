#include "search/plan/ranking.h"

#include <fmt/core.h>

#include "base/numbers.h"
#include "base/units.h"
#include "job/basis.h"
#include "job/memory/fit.h"
#include "machine/hardware/rates.h"
#include "search/plan/engine_rules.h"

namespace ridgeline {
namespace {

/// Whether the runs that engines.def was fitted to have a GPU of its generation and kind of link.
bool is_like_fitted(const Gpu& gpu) {
  const double capability = compute_capability(gpu);
  return (capability == 8 || (capability >= 9 && capability < 12)) &&
         gpu.link.starts_with("nvlink");
}

bool is_fitted(const Gpu& gpu, Engine engine) {
  const bool is_listed =
      is_one_of(gpu.name, {"H100-SXM", "B200"}) ||
      (!serves(engine) && is_one_of(gpu.name, {"A100-SXM-40", "A100-SXM-80", "GB200", "H200"}));
  return is_listed && is_like_fitted(gpu);
}

}  // namespace

Violation memory_violation(const MemoryUse& use, const Gpu& gpu) {
  constexpr double kWorseThanAnyDelay = 1e6;
  if (fits(use, gpu)) return {};
  const double room = use.total_mib() + spare_mib(use, gpu);
  return {kWorseThanAnyDelay * use.total_mib() / std::max(1.0, room),
          fmt::format("a GPU needs {} GiB of memory, and has room for {}",
                      format_figure(use.total_mib() / 1024), format_figure(room / 1024))};
}

Violation rejection(std::string why) {
  return why.empty() ? Violation() : Violation{kRejected, std::move(why)};
}

std::vector<double> choices(Given given, double limit) {
  if (given) return {*given};
  std::vector<double> powers{1};
  while (2 * powers.back() <= limit) powers.push_back(2 * powers.back());
  return powers;
}

void complete(PlanCase& found, const GpuOption& option, const PlanRequest& request,
              Violation violation) {
  constexpr double kSecondsPerHour = 3600;
  found.gpu = option.gpu().name;
  found.engine = engine_name(request.engine());
  found.engine_version = engine_version(request.engine());
  found.memory_gib = (found.memory.total_mib() + found.memory.fragmentation_mib) / 1024;
  found.fits = fits(found.memory, option.gpu());
  found.gpu_hours_per_million_tokens = 1e6 / found.tokens_s_gpu / kSecondsPerHour;
  if (option.price) {
    found.cost_per_hour = *option.price * found.gpus;
    found.cost_per_million_tokens = *option.price * found.gpu_hours_per_million_tokens;
  }
  if (option.gpu().tdp_w <= 0) found.power_w.reset();
  found.obstacle = std::move(violation.text);
  if (!is_fitted(option.gpu(), request.engine()) || option.is_redesigned)
    found.unchecked.emplace_back(kUncheckedGpu);
  if (request.model.indexer.keys > 0) found.unchecked.emplace_back("sparse attention");
  if (request.model.vision_parameters > 0 && !serves(request.engine()))
    found.unchecked.emplace_back("the vision tower, which is left out");
  if (request.is_calibrated) found.unchecked.emplace_back("calibration");
  if (!request.model.warnings.empty()) found.unchecked.emplace_back("this config");
  found.basis = name_of(found.unchecked.empty() ? Basis::kValidated : Basis::kModelled);
}

Range range_about(double time_ms, const Platform& platform, const Transformer& model,
                  Offload offload) {
  const Gpu& gpu = *platform.machine.gpu;
  const Engine engine = platform.engine;
  // nanotron's runs were fitted to, but scatter as widely.
  const bool is_unfitted = !is_like_fitted(gpu) || offload != Offload::kNothing ||
                           engine == Engine::kDeepspeed || engine == Engine::kNanotron ||
                           (!serves(engine) && model.experts > 1);
  const double spread = std::exp(is_unfitted              ? kUnfittedPlanUncertainty
                                 : is_fitted(gpu, engine) ? kPlanUncertainty
                                                          : kUnlistedPlanUncertainty);
  return {time_ms / spread, time_ms * spread};
}

std::string describe_case(const PlanCase& found) {
  return fmt::format("{} x {}, as {}", format_count(found.gpus), found.gpu, found.layout);
}

std::string describe_excess(double ratio, std::string_view more, std::string_view as_much) {
  return ratio < 2 ? fmt::format("{} {}", format_percent(ratio - 1), more)
                   : fmt::format("{:.1f} times {}", ratio, as_much);
}

std::string describe_loss(const PlanCase& candidate, const PlanCase& best) {
  if (best.cost_per_hour && !candidate.cost_per_hour) return "it has no price";
  const double ratio =
      best.cost_per_hour
          ? share(*candidate.cost_per_million_tokens, *best.cost_per_million_tokens)
          : candidate.gpu_hours_per_million_tokens / best.gpu_hours_per_million_tokens;
  if (ratio < 1 + 1e-6) return "";
  return best.cost_per_hour ? "costs " + describe_excess(ratio, "more", "as much")
                            : describe_excess(ratio, "more GPU-hours", "the GPU-hours");
}

}  // namespace ridgeline
