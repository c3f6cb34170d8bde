#pragma once

#include <vector>

#include "decode/timeline/timeline.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

/// Sums over whole files, with all devices and ranks pooled on one clock.
struct BusyTime {
  uint64_t kernels = 0;
  double kernel_ns = 0;
  std::vector<Span> spans;  // in order, and apart

  void add(BusyTime other);
  Totals totals() const;
};
BusyTime busy_time(const Timeline& timeline);

}  // namespace ridgeline
