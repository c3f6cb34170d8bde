#include "decode/tables/gpu_turns.h"

#include <fmt/core.h>

#include <cmath>
#include <map>

#include "base/lists.h"
#include "base/numbers.h"

namespace ridgeline::tables {
namespace {

using Turn = std::vector<LoggedSample*>;

constexpr size_t kMaxGpusInLog = 16;

/// The samples in bursts, by time. Empty if they come at an even pace, as one GPU's do.
std::vector<Turn> bursts_of(Turn timed) {
  std::ranges::stable_sort(timed, {}, &LoggedSample::time_s);
  std::vector<double> gaps_s;
  for (size_t i = 1; i < timed.size(); ++i)
    gaps_s.push_back(timed[i]->time_s - timed[i - 1]->time_s);
  // With 2 to 16 GPUs at least half of the gaps are short, and over a twentieth are long.
  const double long_s = quantile(gaps_s, 0.96);
  if (quantile(gaps_s, 0.4) > long_s / 4) return {};
  std::vector<Turn> bursts{{timed[0]}};
  for (size_t i = 1; i < timed.size(); ++i) {
    if (gaps_s[i - 1] > long_s / 3) bursts.emplace_back();
    bursts.back().push_back(timed[i]);
  }
  return bursts;
}

/// Those of the usual size. Empty unless nearly all are.
std::vector<Turn> whole_turns(std::vector<Turn> bursts) {
  std::vector<double> sizes;
  for (const Turn& burst : bursts) sizes.push_back(static_cast<double>(burst.size()));
  const auto usual = static_cast<size_t>(std::ceil(median(sizes)));
  const size_t odd = std::erase_if(bursts, [&](const Turn& one) { return one.size() != usual; });
  // The first and the last may be cut.
  const bool is_steady = bursts.size() > 1 && odd <= 2 + bursts.size() / 5;
  return is_steady && usual > 1 && usual <= kMaxGpusInLog ? bursts : std::vector<Turn>();
}

/// How much more a reading varies between the places of a turn than within them: Fisher's F.
double contrast(const Turn& samples, size_t gpus, double LoggedSample::*reading) {
  std::vector<std::vector<double>> places(gpus);
  double count = 0;
  double total = 0;
  for (size_t i = 0; i < samples.size(); ++i) {
    if (!std::isfinite(samples[i]->*reading)) continue;
    places[i % gpus].push_back(samples[i]->*reading);
    total += samples[i]->*reading;
    ++count;
  }
  if (any_in(places, [](const std::vector<double>& values) { return values.size() < 3; })) return 0;
  double between = 0;
  double within = 0;
  for (const std::vector<double>& values : places) {
    const auto size = static_cast<double>(values.size());
    const double mean = sum_over(values, [](double value) { return value; }) / size;
    between += size * std::pow(mean - total / count, 2);
    within += sum_over(values, [&](double value) { return std::pow(value - mean, 2); });
  }
  const auto groups = static_cast<double>(gpus);
  const double resolution = 0.01 * total / count;
  return share(between / (groups - 1), within / (count - groups) + resolution * resolution);
}

/// The turns in which the readings repeat, in the file's order. Empty if they do not.
std::vector<Turn> repeating_turns(const Turn& samples) {
  double best = 30;  // which chance passes less than once in a hundred logs, however short
  size_t period = 0;
  for (size_t gpus = 2; gpus <= kMaxGpusInLog; ++gpus) {
    for (const auto reading : {&LoggedSample::power_w, &LoggedSample::memory_mib,
                               &LoggedSample::busy_percent, &LoggedSample::temperature_c}) {
      if (const double found = contrast(samples, gpus, reading); found > best)
        std::tie(best, period) = std::pair(found, gpus);
    }
  }
  std::vector<Turn> turns;
  for (size_t i = 0; period > 0 && i < samples.size(); ++i)
    (i % period == 0 ? turns.emplace_back() : turns.back()).push_back(samples[i]);
  return turns;
}

/// Adds the samples of one name to `kept`.
void keep_in_turns(const Turn& samples, std::vector<LoggedSample>& kept, Defects& defects) {
  Turn timed = samples;
  std::erase_if(timed, [](const LoggedSample* one) { return !std::isfinite(one->time_s); });
  const std::vector<Turn> bursts = timed.size() < 2 ? std::vector<Turn>() : bursts_of(timed);
  const bool may_be_several = samples.size() > 1 && (timed.size() < 2 || !bursts.empty());
  // One GPU that is read ten times a second comes in bursts too, if its times are whole seconds.
  const bool has_fine_times = any_in(timed, [&](const LoggedSample* one) {
    return std::abs(std::remainder(one->time_s - timed[0]->time_s, 1)) > 1e-4;
  });
  std::vector<Turn> turns = has_fine_times ? whole_turns(bursts) : std::vector<Turn>();
  if (turns.empty() && may_be_several) turns = repeating_turns(samples);
  if (turns.empty()) {
    if (may_be_several) defects.add(Defect::kPooledGpus);
    for (const LoggedSample* sample : samples) kept.push_back(*sample);
    return;
  }
  defects.add(Defect::kUnnumberedGpus);
  size_t left_out = samples.size();
  for (const Turn& turn : turns) {
    left_out -= turn.size();
    for (size_t place = 0; place < turn.size(); ++place) {
      std::string& gpu = kept.emplace_back(*turn[place]).gpu;
      gpu = gpu.empty() ? std::to_string(place) : fmt::format("{} ({})", gpu, place);
    }
  }
  defects.add(Defect::kBrokenTurn, {}, left_out);
}

}  // namespace

void tell_gpus_apart(std::vector<LoggedSample>& samples, Defects& defects) {
  std::map<std::string, Turn> by_name;
  for (LoggedSample& sample : samples) by_name[sample.gpu].push_back(&sample);
  std::vector<LoggedSample> kept;
  for (const auto& [name, own] : by_name) keep_in_turns(own, kept, defects);
  samples = std::move(kept);
}

}  // namespace ridgeline::tables
