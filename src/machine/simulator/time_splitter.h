#pragma once

#include <array>

#include "base/coverage.h"
#include "machine/cost/resource.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

/// Charges each moment of a window to one thing: a kernel if any runs, else communication, else a
/// transfer, else nothing. Events must arrive in order of their start.
class TimeSplitter {
 public:
  explicit TimeSplitter(Span window) : window_(window) {}

  void add(Span event, Resource resource);
  /// For one of the `steps` that the window holds.
  TimeSplit split(double steps) const;
  /// Hidden or not.
  double communication_ns() const { return communication_.total_ns(); }

 private:
  Span window_;
  std::array<double, 3> kernel_ns_{};  // compute, memory, unknown
  Coverage kernels_;
  Coverage communication_;
  Coverage kernels_or_communication_;
  Coverage anything_;
};

}  // namespace ridgeline
