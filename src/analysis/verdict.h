#pragma once

#include <string>

#include "ridgeline/report.h"

namespace ridgeline {

/// Why the GPU waits for the host, when it does.
enum class HostLimit : uint8_t {
  kLaunch,
  kSync,
  kAllocation,
  kInput,
  kPageableCopy,
  kWorkBetweenSteps,
  kWorkInStep
};

struct VerdictEvidence {
  TimeSplit time;
  HostLimit host_limit = HostLimit::kLaunch;
  std::string culprit;  // the op or line behind the host's limit
  double kernels = 0;
  bool is_one_step = false;
  bool is_thin = false;  // too few kernels, or steps too unlike, to be a loop that has warmed up
  bool misses_kernels = false;
  bool misses_launches = false;
};

/// Whether this much of the step could decide the verdict.
bool is_large_part(double part_ms, const TimeSplit& time);

/// Idle time, communication or transfers decide if one of them takes a large part of the step.
/// Otherwise the GPU is the limit: compute or memory, by which holds more of its time.
Verdict judge(const VerdictEvidence& evidence);

}  // namespace ridgeline
