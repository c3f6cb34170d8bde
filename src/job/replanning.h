#pragma once

#include "base/text.h"
#include "program/program.h"

namespace ridgeline {

// cuDNN builds a plan for each shape that it has not met. For attention, and for convolutions under
// cudnn.benchmark, that takes the host from milliseconds to seconds.

inline bool is_replanned(const Op& op) {
  constexpr double kLeastPlanNs = 10e6;
  return op.launches() &&
         contains_any(op.name, {"cudnn_attention", "cudnn_convolution", "convolution_backward"}) &&
         op.inner_host_ns > kLeastPlanNs;
}

/// Leaves each such op with the host time of one that has its plan. Returns the time taken out.
inline double drop_plans(Program& program, std::string_view of_ops) {
  constexpr double kPlannedNs = 100'000;
  double dropped_ns = 0;
  for (Op& op : program.ops) {
    if (!is_replanned(op) || !contains(op.name, of_ops)) continue;
    const double kept = std::min(1.0, kPlannedNs / op.host_ns());
    dropped_ns += (1 - kept) * op.host_ns();
    for (Action& action : op.actions) action.host_ns *= kept;
    op.inner_host_ns = 0;
  }
  return dropped_ns;
}

}  // namespace ridgeline
