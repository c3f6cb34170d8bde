#include "predict/variants.h"

#include <fmt/core.h>

#include <charconv>
#include <cmath>

#include "base/lists.h"
#include "base/text.h"
#include "base/units.h"
#include "machine/hardware/catalogue.h"
#include "predict/levers/redesign.h"
#include "predict/typed_number.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

constexpr double kMaxPoints = 64;
constexpr double kMicrobatchesForEachStage = 4;

Variant try_one(const Experiment& experiment, std::string name, const Scenario& scenario) {
  const Experiment::Run run = experiment.run(scenario);
  Variant variant{std::move(name), experiment.time(run, Replay(run.job.program, run.job.machine)),
                  run.obstacle, name_of(run.basis)};
  if (variant.obstacle.empty() && variant.step.power)
    variant.obstacle = why_cap_is_missed(scenario.clock_policy, variant.step.power->power_w);
  return variant;
}

void fastest_first(std::vector<Variant>& variants) {
  std::stable_sort(variants.begin(), variants.end(), [](const Variant& a, const Variant& b) {
    return std::pair(!a.obstacle.empty(), a.step.step_ms) <
           std::pair(!b.obstacle.empty(), b.step.step_ms);
  });
}

std::vector<Variant> every_gpu(const Experiment& experiment, Changes changes) {
  std::vector<Variant> variants;
  for (const Gpu& gpu : gpus()) {
    changes.on = gpu.name;
    variants.push_back(try_one(experiment, gpu.name, scenario_of(experiment, changes)));
  }
  fastest_first(variants);
  return variants;
}

std::vector<Variant> every_lever(const Experiment& experiment, const Changes& changes) {
  const std::vector<std::vector<std::string>> levers{
      {"sms=2x"},
      {"fp16_tflops=2x", "tf32_tflops=2x", "fp8_tflops=2x"},
      {"memory_gb_s=2x"},
      {"l2_mib=4x"},
      {"l2_policy=reuse"},
      {"prefetch_mib=32"},
      {"compression_ratio=1.3"},
      {"coherent_gb_s=450"},
      {"link_gb_s=2x"},
      {"tdp_w=1.3x"},
      {"gating_fraction=0.8"},
      {"cooling=microfluidic"}};
  std::vector<Variant> variants;
  for (const std::vector<std::string>& settings : levers)
    variants.push_back(
        try_one(experiment, settings[0], scenario_of(experiment, changes, settings)));
  fastest_first(variants);
  return variants;
}

std::optional<Layout> layout_for(const Changes& changes) {
  const double tensor = changes.tensor_parallel;
  const double stages = changes.pipeline_parallel;
  if (!changes.gpus && tensor == 1 && stages == 1) {
    if (changes.sharded || changes.microbatches || !changes.cluster.empty())
      throw Error("give the number of GPUs too, with --gpus.");
    return std::nullopt;
  }
  Layout layout = layout_of(changes.gpus ? *changes.gpus : tensor * stages, tensor, stages);
  layout.microbatches = changes.microbatches ? *changes.microbatches
                        : stages > 1         ? kMicrobatchesForEachStage * stages
                                             : 1;
  if (layout.microbatches < 1) throw Error("there must be at least one microbatch.");
  if (changes.sharded) layout.shard_fully();
  return layout;
}

/// Doubles the replicas up to the number asked for.
std::vector<Variant> scaling_curve(const Experiment& experiment, Changes changes) {
  const int most = *changes.gpus;
  std::vector<Variant> variants;
  for (changes.gpus = changes.tensor_parallel * changes.pipeline_parallel;;
       changes.gpus = std::min(most, 2 * *changes.gpus)) {
    variants.push_back(
        try_one(experiment, format_count(*changes.gpus, "GPU"), scenario_of(experiment, changes)));
    if (changes.gpus == most) return variants;
  }
}

/// The points of "KEY=FROM:TO[:COUNT]".
std::vector<double> points_of(std::string_view sweep) {
  constexpr double kUsualPoints = 5;
  std::vector<double> range;
  if (const size_t equals = sweep.find('='); equals != std::string_view::npos) {
    for (const std::string_view part : split(sweep.substr(equals + 1), ':'))
      range.push_back(number_in(part, sweep));
  }
  if (range.size() == 2) range.push_back(kUsualPoints);
  if (range.size() != 3 || range[2] < 2 || range[2] > kMaxPoints ||
      range[2] != std::floor(range[2]))
    throw Error(
        fmt::format("--sweep takes KEY=FROM:TO or KEY=FROM:TO:COUNT, with up to {} points, as in "
                    "l2_mib=50:400:8.",
                    kMaxPoints));
  std::vector<double> points;
  for (int point = 0; point < range[2]; ++point)
    points.push_back(std::lerp(range[0], range[1], point / (range[2] - 1)));
  return points;
}

/// A served model's batch counts requests. Any other counts multiples of the one recorded.
std::optional<double> recorded_requests(const Experiment& experiment) {
  const std::optional<ServedBatch>& served = experiment.job.program.serving.batch;
  return served && served->requests > 0 ? std::optional(served->requests) : std::nullopt;
}

Variant try_batch(const Experiment& experiment, Scenario scenario, double count) {
  const std::optional<double> requests = recorded_requests(experiment);
  scenario.batch_scale = count / requests.value_or(1);
  if (!(scenario.batch_scale > 0 && scenario.batch_scale <= 1e5))
    throw Error("a sweep's batch must be over 0, and at most 100,000 times the one recorded.");
  return try_one(experiment,
                 requests ? format_count(count, "request") : fmt::format("{:g}x the batch", count),
                 scenario);
}

std::vector<Variant> sweep_batch_range(const Experiment& experiment, const Changes& changes) {
  std::vector<double> counts = points_of(changes.sweep);
  for (double& count : counts) count = recorded_requests(experiment) ? std::round(count) : count;
  counts.erase(std::unique(counts.begin(), counts.end()), counts.end());
  const Scenario scenario = scenario_of(experiment, changes);
  std::vector<Variant> variants;
  for (const double count : counts) variants.push_back(try_batch(experiment, scenario, count));
  return variants;
}

/// Doubles the batch, and ends on the largest that fits.
std::vector<Variant> sweep_batch(const Experiment& experiment, const Changes& changes) {
  constexpr double kMaxScale = 4096;
  const double requests = recorded_requests(experiment).value_or(1);
  const Scenario scenario = scenario_of(experiment, changes);
  const auto attempt = [&](double count) { return try_batch(experiment, scenario, count); };
  std::vector<Variant> variants{attempt(1)};
  const double most = requests * (variants[0].step.fits ? kMaxScale : 8);
  double count = 1;
  while (count < most && variants.back().obstacle.empty()) variants.push_back(attempt(count *= 2));
  if (variants.back().obstacle.empty() || variants.size() == 1) return variants;
  variants.pop_back();
  double too_many = count;
  std::optional<Variant> largest;
  for (count /= 2; too_many - count > 1;) {
    const double middle = std::floor((count + too_many) / 2);
    Variant variant = attempt(middle);
    (variant.obstacle.empty() ? count : too_many) = middle;
    if (variant.obstacle.empty()) largest = std::move(variant);
  }
  if (largest) variants.push_back(*largest);
  variants.back().is_chosen = true;
  return variants;
}

/// Chooses the least energy among the points that are not much slower than the fastest.
std::vector<Variant> sweep(const Experiment& experiment, Changes changes) {
  const std::string whole = changes.sweep;
  const std::string key = whole.substr(0, whole.find('='));
  const Gpu gpu = scenario_of(experiment, changes).gpu.value_or(experiment.recorded_gpu());
  std::optional<double>* const cap = key == "clock" ? &changes.clock_mhz
                                     : is_one_of(key, {"power-limit", "power_limit"})
                                         ? &changes.power_limit_w
                                         : nullptr;
  const double top = key == "clock" ? gpu.boost_mhz : gpu.tdp_w;
  const std::string caps = fmt::format("{}={}:{}:13", key, top, 0.4 * top);
  std::vector<Variant> variants;
  for (const double value : points_of(cap != nullptr && key == whole ? caps : whole)) {
    const std::vector<std::string> setting{
        fmt::format("{}={:g}", key, cap != nullptr || key == "sms" ? std::round(value) : value)};
    if (cap != nullptr) *cap = std::round(value);
    variants.push_back(try_one(
        experiment, setting[0],
        scenario_of(experiment, changes, std::span(setting).first(cap == nullptr ? 1 : 0))));
    const std::optional<Power>& power = variants.back().step.power;
    const std::string why =
        cap == &changes.power_limit_w && power ? why_cap_is_missed({*cap}, power->power_w) : "";
    if (why.empty()) continue;
    // The usual range ends where the GPU can go no lower. One that was asked for must hold.
    if (key != whole || variants.size() == 1) throw MissedCap(gpu, why);
    variants.pop_back();
    break;
  }
  const double fastest_ms =
      std::min_element(variants.begin(), variants.end(), [](auto& a, auto& b) {
        return a.step.step_ms < b.step.step_ms;
      })->step.step_ms;
  const auto energy_j = [&](const Variant& one) {
    return one.step.power && one.obstacle.empty() &&
                   one.step.step_ms <= fastest_ms * (1 + changes.max_slowdown)
               ? one.step.power->energy_j
               : INFINITY;
  };
  Variant& least = *std::min_element(variants.begin(), variants.end(),
                                     [&](auto& a, auto& b) { return energy_j(a) < energy_j(b); });
  least.is_chosen = std::isfinite(energy_j(least));
  return variants;
}

}  // namespace

Scenario scenario_of(const Experiment& experiment, const Changes& changes,
                     std::span<const std::string> more) {
  Scenario scenario{.clock_policy = {changes.power_limit_w, changes.clock_mhz,
                                     changes.clock_schedule, changes.interleave},
                    .batch_scale = changes.batch_scale};
  scenario.layout = layout_for(changes);
  const bool is_other = !changes.on.empty() && changes.on != "all";
  if (scenario.layout) {
    const Gpu recorded = experiment.recorded_gpu();
    scenario.cluster =
        read_cluster(changes.cluster, usual_cluster(is_other ? find_gpu(changes.on) : recorded));
  }
  const bool is_redesigned = !changes.set.empty() || !more.empty();
  const bool has_policy =
      changes.power_limit_w || changes.clock_mhz || changes.clock_schedule || changes.interleave;
  if (!is_other && !is_redesigned && !has_policy) return scenario;
  Gpu gpu = experiment.recorded_gpu();
  if (is_other) gpu = find_gpu(changes.on);
  std::vector<std::string> settings = changes.set;
  settings.insert(settings.end(), more.begin(), more.end());
  gpu = redesigned(gpu, settings);
  if (has_policy) check_policy(scenario.clock_policy, gpu);
  if (is_other || is_redesigned) scenario.gpu = gpu;
  return scenario;
}

std::vector<Variant> try_variants(const Experiment& experiment, const Changes& changes,
                                  const Prices& prices) {
  if (int{changes.on == "all"} + int{changes.levers} + int{!changes.sweep.empty()} > 1)
    throw Error("give only one of --on all, --sweep and --levers.");
  std::vector<Variant> variants = changes.on == "all"        ? every_gpu(experiment, changes)
                                  : changes.levers           ? every_lever(experiment, changes)
                                  : changes.sweep == "batch" ? sweep_batch(experiment, changes)
                                  : changes.sweep.starts_with("batch=")
                                      ? sweep_batch_range(experiment, changes)
                                  : !changes.sweep.empty() ? sweep(experiment, changes)
                                  : changes.gpus           ? scaling_curve(experiment, changes)
                                                           : std::vector<Variant>();
  for (Variant& variant : variants) prices.charge(variant.step);
  return variants;
}

}  // namespace ridgeline
