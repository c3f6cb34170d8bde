#include "search/tune/start_noise.h"

#include <array>
#include <cmath>

#include "base/lists.h"

namespace ridgeline {
namespace {

constexpr size_t kPriorFreedom = 2;

/// Student's t for each confidence, from two degrees of freedom on.
constexpr std::array kStudentsT{std::array{2.92, 2.35, 2.13, 2.02, 1.94, 1.89, 1.86, 1.83, 1.81},
                                std::array{4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23}};

}  // namespace

double drift_between_starts(double host_boundness) {
  constexpr double kGpuDrift = 0.02;
  constexpr double kHostDrift = 0.07;
  return std::lerp(kGpuDrift, kHostDrift, host_boundness);
}

double geometric_mean(std::span<const double> values) {
  return std::exp(sum_over(values, [](double value) { return std::log(value); }) /
                  static_cast<double>(values.size()));
}

StartNoise::StartNoise(double usual_drift)
    : freedom_(kPriorFreedom), squares_(kPriorFreedom * std::pow(usual_drift, 2)) {}

void StartNoise::learn(std::span<const double> timings) {
  if (timings.empty()) return;
  const double usual = geometric_mean(timings);
  freedom_ += timings.size() - 1;
  squares_ += sum_over(timings, [&](double one) { return std::pow(std::log(one / usual), 2); });
}

Range StartNoise::gain(std::span<const double> before, std::span<const double> after,
                       Confidence confidence) const {
  const auto& table = kStudentsT[static_cast<size_t>(confidence)];
  const double t = table[std::min(freedom_ - kPriorFreedom, table.size() - 1)];
  const double weight =
      1 / static_cast<double>(before.size()) + 1 / static_cast<double>(after.size());
  const double margin = std::exp(t * std::sqrt(squares_ / static_cast<double>(freedom_) * weight));
  const double factor = geometric_mean(before) / geometric_mean(after);
  return {factor / margin, factor * margin};
}

}  // namespace ridgeline
