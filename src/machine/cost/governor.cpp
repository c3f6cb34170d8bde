#include "machine/cost/governor.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>

#include "ridgeline/error.h"

namespace ridgeline {
namespace {

constexpr double kPeriodNs = 20e6;
constexpr size_t kHistoryPeriods = 4;
constexpr double kMinRunNs = 600e6;
constexpr double kMaxPeriodsInStep = 2000;
constexpr double kMinPhaseNs = 2e6;  // that a schedule can give a clock of its own
constexpr double kScheduleSlowdown = 1.03;
constexpr size_t kLevels = 33;
constexpr double kLowestClock = 0.2;

/// The step's running time and energy at each level of the clock, worked out when first needed. A
/// place in the job counts activities, and may lie inside one, or many steps on.
class ClockTable {
 public:
  ClockTable(std::span<const Activity> step, const PowerModel& model, double top)
      : step_(step), model_(model), top_(top), caps_(step.size(), top) {}

  double clock(size_t level) const {
    return top_ -
           (top_ - std::min(top_, kLowestClock)) * static_cast<double>(level) / (kLevels - 1);
  }
  double clock_of(size_t activity, size_t level) const {
    return std::min(caps_[activity], clock(level));
  }
  double size() const { return static_cast<double>(step_.size()); }

  const std::vector<PowerModel::Cost>& sums(size_t level) {
    std::vector<PowerModel::Cost>& sums = sums_[level];
    if (!sums.empty()) return sums;
    sums.reserve(step_.size() + 1);
    sums.emplace_back();
    for (size_t i = 0; i < step_.size(); ++i) {
      const PowerModel::Cost cost = model_.cost_at(step_[i], clock_of(i, level));
      sums.push_back({sums.back().time_ns + cost.time_ns, sums.back().energy_j + cost.energy_j});
    }
    return sums;
  }

  PowerModel::Cost up_to(double place, size_t level) {
    const std::vector<PowerModel::Cost>& table = sums(level);
    const double laps = std::floor(place / size());
    const double within = std::clamp(place - laps * size(), 0.0, size());
    const size_t i = std::min(static_cast<size_t>(within), step_.size() - 1);
    const auto at = [&](double PowerModel::Cost::*member) {
      return laps * table.back().*member +
             std::lerp(table[i].*member, table[i + 1].*member, within - static_cast<double>(i));
    };
    return {at(&PowerModel::Cost::time_ns), at(&PowerModel::Cost::energy_j)};
  }

  double power_w(double from, double to, size_t level) {
    const auto [start, end] = std::pair(up_to(from, level), up_to(to, level));
    return end.time_ns > start.time_ns
               ? 1e9 * (end.energy_j - start.energy_j) / (end.time_ns - start.time_ns)
               : 0;
  }

  double place_after(double place, double time_ns, size_t level) {
    const std::vector<PowerModel::Cost>& table = sums(level);
    const double end_ns = up_to(place, level).time_ns + time_ns;
    const double laps = std::floor(end_ns / table.back().time_ns);
    const double within_ns = end_ns - laps * table.back().time_ns;
    const auto after = std::partition_point(table.begin() + 1, table.end() - 1,
                                            [&](auto& sum) { return sum.time_ns <= within_ns; });
    const double length_ns = after->time_ns - (after - 1)->time_ns;
    return laps * size() + static_cast<double>(after - table.begin() - 1) +
           (length_ns > 0 ? (within_ns - (after - 1)->time_ns) / length_ns : 1);
  }

  /// The level, between two whole ones, at which some work just keeps to a limit.
  double level_for(double from, double to, double limit_w) {
    if (power_w(from, to, 0) <= limit_w) return 0;
    size_t over = 0;
    size_t under = kLevels - 1;
    while (under - over > 1) {
      const size_t middle = (over + under) / 2;
      (power_w(from, to, middle) > limit_w ? over : under) = middle;
    }
    const double excess_w = power_w(from, to, over) - limit_w;
    return static_cast<double>(over) +
           std::min(1.0, excess_w / std::max(1e-9, excess_w + limit_w - power_w(from, to, under)));
  }

  /// Gives each phase the lowest clock that barely slows it.
  void schedule() {
    std::vector<double> caps = caps_;
    for (size_t first = 0, end = 1; first < step_.size(); ++end) {
      const auto phase_ns = [&](size_t level) {
        return sums(level)[end].time_ns - sums(level)[first].time_ns;
      };
      if (end < step_.size() && phase_ns(0) < kMinPhaseNs) continue;
      size_t level = 0;
      while (level + 1 < kLevels && phase_ns(level + 1) <= kScheduleSlowdown * phase_ns(0)) ++level;
      for (; first < end; ++first) caps[first] = clock(level);
    }
    caps_ = std::move(caps);
    sums_ = {};
  }

 private:
  std::span<const Activity> step_;
  const PowerModel& model_;
  double top_;
  std::vector<double> caps_;
  std::array<std::vector<PowerModel::Cost>, kLevels> sums_;
};

/// Adds a stretch of the job to the result, at a weight.
void add(ClockTable& ladder, std::span<const Activity> step, double from, double to, double level,
         double weight, GovernorResult& result) {
  const auto lower = static_cast<size_t>(level);
  for (const auto& [whole, part] : {std::pair(lower, 1 - (level - std::floor(level))),
                                    {lower + 1, level - std::floor(level)}}) {
    if (part <= 0) continue;
    const std::vector<PowerModel::Cost>& sums = ladder.sums(whole);
    for (auto place = static_cast<size_t>(from); static_cast<double>(place) < to; ++place) {
      const size_t i = place % step.size();
      const double share = weight * part *
                           (std::min(to, static_cast<double>(place + 1)) -
                            std::max(from, static_cast<double>(place)));
      const double time_ns = share * (sums[i + 1].time_ns - sums[i].time_ns);
      result.stretches[i] +=
          step[i].time_ns > 0 ? time_ns / (step[i].repeats * step[i].time_ns) : share;
      result.time_ns += time_ns;
      result.energy_j += share * (sums[i + 1].energy_j - sums[i].energy_j);
      result.clock += time_ns * ladder.clock_of(i, whole);
    }
  }
  result.is_throttled |= level > 0;
}

void run_in_periods(ClockTable& ladder, std::span<const Activity> step, const PowerModel& model,
                    double limit_w, GovernorResult& result) {
  const double step_ns = ladder.sums(0).back().time_ns;
  const double period_ns = std::max(kPeriodNs, step_ns / kMaxPeriodsInStep);
  const double laps = std::ceil(kMinRunNs / step_ns);
  const double end = (1 + laps) * ladder.size();
  std::deque<double> places{0};
  double temperature_c = model.settled_c(std::min(limit_w, ladder.power_w(0, ladder.size(), 0)));
  while (places.back() < end) {
    const double from = places.back();
    const double level = ladder.level_for(places.front(), from, limit_w);
    const auto nearest = static_cast<size_t>(std::lround(level));
    const double to =
        std::min(end, std::max(from + 1e-6, ladder.place_after(from, period_ns, nearest)));
    places.push_back(to);
    if (places.size() > kHistoryPeriods + 1) places.pop_front();
    temperature_c = std::lerp(model.settled_c(ladder.power_w(from, to, nearest)), temperature_c,
                              std::exp(-period_ns / PowerModel::kThermalLagNs));
    if (to <= ladder.size()) continue;  // the first lap only fills the history
    add(ladder, step, std::max(from, ladder.size()), to, level, 1 / laps, result);
    result.peak_c = std::max(result.peak_c, temperature_c);
  }
}

}  // namespace

void check_policy(const ClockPolicy& policy, const Gpu& gpu) {
  if (gpu.tdp_w <= 0)
    throw Error(gpu.name + " has no tdp_w, which predictions of power and clocks need. Add it.");
  if (policy.clock_mhz && !(*policy.clock_mhz >= 100))
    throw Error("the clock is in MHz, and must be at least 100.");
  const double idle_w = with_watts(gpu, family_of(gpu)).idle_w;
  if (policy.power_limit_w && !(*policy.power_limit_w > idle_w))
    throw Error(fmt::format(
        "the power limit is in watts, and must be over the {:.0f} that {} draws at rest.", idle_w,
        gpu.name));
}

std::string why_cap_is_missed(const ClockPolicy& policy, double power_w) {
  if (!policy.power_limit_w || power_w <= 1.01 * *policy.power_limit_w) return "";
  return fmt::format(
      "the step draws {:.0f} W even at the lowest clock, so it cannot keep to {:g} W", power_w,
      *policy.power_limit_w);
}

GovernorResult govern(std::span<const Activity> step, const PowerModel& model,
                      const ClockPolicy& policy) {
  const Gpu& gpu = model.gpu();
  GovernorResult result{.stretches = std::vector<double>(step.size()), .clock = 0};
  ClockTable ladder(step, model,
                    std::min(1.0, policy.clock_mhz.value_or(gpu.boost_mhz) / gpu.boost_mhz));
  const double step_ns = ladder.sums(0).back().time_ns;
  if (!(step_ns > 0 && step_ns < 1e18)) return {std::vector<double>(step.size(), 1)};
  if (policy.has_schedule) ladder.schedule();
  const double limit_w =
      std::min(policy.power_limit_w.value_or(gpu.tdp_w), model.thermal_limit_w());
  if (step_ns <= kPeriodNs || policy.interleaves) {
    add(ladder, step, 0, ladder.size(), ladder.level_for(0, ladder.size(), limit_w), 1, result);
    result.peak_c = model.settled_c(1e9 * result.energy_j / result.time_ns);
  } else {
    run_in_periods(ladder, step, model, limit_w, result);
  }
  result.clock /= result.time_ns;
  if (policy.power_limit_w) result.min_w = ladder.power_w(0, ladder.size(), kLevels - 1);
  return result;
}

}  // namespace ridgeline
