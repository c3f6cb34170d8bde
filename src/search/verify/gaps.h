#pragma once

// How far two runs are apart, for each series and at each step.

#include <map>
#include <string>
#include <vector>

#include "search/verify/check_notes.h"

namespace ridgeline {

/// Below this two values differ only by the order in which the notes were added up.
inline constexpr double kNoGap = 1e-10;

struct Gap {
  size_t step = 0;  // of the base, from 0
  double size = 0;  // relative, and at most 2 if both are finite
  double base = 0;  // the first of the series' numbers on each side
  double other = 0;
};

struct Gaps {
  Gaps() = default;
  /// Where the two split their rows into batches differently, steps are added up until they meet.
  Gaps(const CheckNotes& base, const CheckNotes& other);

  /// The largest up to this step, or 0.
  double largest(const std::string& name, size_t last_step = SIZE_MAX) const;
  /// The first step at which a series of this quantity is further apart, or SIZE_MAX.
  size_t first_above(std::string_view quantity, double size) const;

  std::map<std::string, std::vector<Gap>> series;
  size_t steps = 0;  // of the base, that the other has reached too
};

inline std::string_view quantity_of(std::string_view series) {
  return series.substr(0, series.find(':'));
}

}  // namespace ridgeline
