#pragma once

#include <vector>

#include "profile/timeline.h"
#include "ridgeline/report.h"

namespace ridgeline {

/// Sums over whole files, with all devices and ranks pooled on one clock.
class TotalsPool {
 public:
  /// Returns the timeline's own totals.
  Totals add(const Timeline& timeline);
  Totals totals() const;

 private:
  uint64_t kernels_ = 0;
  double kernel_ns_ = 0;
  std::vector<Span> busy_;  // in order, and apart
};

}  // namespace ridgeline
