#pragma once

#include <string>

#include "ridgeline/report.h"

namespace ridgeline {

/// Why the GPU waits for the host, when it does.
enum class HostLimit : uint8_t { kUnknown, kLaunch, kSync, kAllocation, kInput, kPageableCopy };

struct VerdictEvidence {
  TimeSplit time;
  HostLimit host_limit = HostLimit::kUnknown;
  std::string culprit;  // the op or line behind the host's limit
  double kernels = 0;
  bool misses_kernels = false;
};

/// Idle time, communication or transfers decide if one of them takes a large part of the step.
/// Otherwise the GPU is the limit: compute or memory, by which holds more of its time.
Verdict judge(const VerdictEvidence& evidence);

}  // namespace ridgeline
