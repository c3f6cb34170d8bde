#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

namespace ridgeline {

inline constexpr double kNsPerUs = 1e3;
inline constexpr double kNsPerMs = 1e6;
inline constexpr double kBytesPerMib = 1024.0 * 1024.0;

/// `part / whole`, and 0 of nothing, so that no result is ever NaN.
inline double share(double part, double whole) { return whole > 0 ? part / whole : 0; }

/// After which a saving in each has made up for a cost that is paid once.
inline std::optional<double> steps_to_win_back(double cost_s, double saving_ms) {
  return saving_ms > 0 ? std::optional(std::ceil(1e3 * cost_s / saving_ms)) : std::nullopt;
}

/// The value at `fraction` of the way through the sorted values, or `otherwise` if there are none.
inline double quantile(std::vector<double> values, double fraction, double otherwise = 0) {
  if (values.empty()) return otherwise;
  const double place = fraction * static_cast<double>(values.size() - 1);
  const auto below = values.begin() + static_cast<std::ptrdiff_t>(place);
  std::nth_element(values.begin(), below, values.end());
  if (below + 1 == values.end()) return *below;
  const double above = *std::min_element(below + 1, values.end());
  return *below + (above - *below) * (place - static_cast<double>(below - values.begin()));
}

inline double median(std::vector<double> values, double otherwise = 0) {
  return quantile(std::move(values), 0.5, otherwise);
}

}  // namespace ridgeline
