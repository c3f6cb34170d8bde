#pragma once

#include <algorithm>
#include <cmath>
#include <string>

#include "decode/timeline/counters.h"

namespace ridgeline {

inline double known_or(double value, double otherwise) {
  return std::isfinite(value) ? value : otherwise;
}

/// A launch's counters, in the terms that the rules think in.
struct KernelUtilisation {
  explicit KernelUtilisation(const Counters& counted);

  /// How busy each unit is, as a share of the kernel's time. What was not counted is 0.
  struct Uses {
    double hbm = 0;
    double l2 = 0;
    double l1 = 0;
    double issue = 0;
    double pipe = 0;  // the busiest arithmetic unit

    double most() const { return std::max({hbm, l2, l1, issue, pipe}); }
  };

  /// The share of its time that the kernel would save if `left` were all that kept its units busy,
  /// and it took no less than `least` of its time. This is the cap of the next limit.
  double saving_with(const Uses& left, double least = 0) const;

  /// What limits the blocks on an SM: "registers", "shared memory", "blocks" or "warps".
  std::string occupancy_limit() const;

  const Counters& counters;
  Uses uses;
  bool is_counted;  // rather than known from its launch alone
  bool uses_tensor_cores;
  double active;  // the share of its time for which the mean SM has work
  double waves;
  double hbm_bytes;
  double flop;  // on the CUDA cores
};

}  // namespace ridgeline
