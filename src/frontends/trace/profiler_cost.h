#pragma once

#include "decode/timeline/timeline.h"
#include "job/program/program.h"
#include "machine/cost/constants.h"

namespace ridgeline {

/// How many events of each kind the profiler recorded in a stretch of host time.
struct Recorded {
  double calls = 0;
  double ops = 0;
};

struct RealTime {
  double dispatch_ns = 0;
  double own_work_ns = 0;  // too long, for the events in it, to be the framework launching
};

/// Takes the profiler's cost out of host time.
///
/// The cost is mostly not in the records themselves: CUPTI hooks driver calls that it never
/// reports, and the bookkeeping evicts the job from the CPU's caches. So it behaves as a slowdown
/// of all work near recorded events, which needs no fixed microseconds and follows the host's
/// speed. A long stretch with few events, such as decoding a JPEG, is real work, and is left nearly
/// whole.
class ProfilerCost {
 public:
  /// Reads the recording mode and the host's speed from the events in `window`.
  ProfilerCost(const Timeline& timeline, Span window, const Constants& constants);

  /// `op` is the one that the time leads up to.
  RealTime real_time(double recorded_ns, Recorded events, const Op& op) const;
  /// For a loader, whose ops are long and launch nothing.
  double real_loader_ns(double recorded_ns, Recorded events) const;

  /// 1 for a usual server, with no profiler; from the time of launch calls and of `aten::empty`.
  double host_slowness() const {
    return slowness_ * (1 + stretch_) / (1 + stretch_ * host_factor_);
  }

 private:
  Constants constants_;
  double stretch_ = 0;
  bool has_ops_ = false;
  double slowness_ = 1;     // under the profiler
  double host_factor_ = 1;  // of the stretch
};

}  // namespace ridgeline
