#pragma once

#include <span>
#include <vector>

#include "frontends/trace/profiler_cost.h"
#include "frontends/trace/workload.h"

namespace ridgeline {

/// A host event that a replay must keep. All between two marks is plain host work.
struct Mark {
  enum class Kind : uint8_t { kLaunch, kSync, kAllocate, kLoad, kStoreGradient };

  Kind kind = Kind::kLaunch;
  uint32_t host_event = kNone;
  std::span<const uint32_t> gpu_events;  // of a launch
};

/// Counts the moments in a span. It is quick if each span lies near the one before.
class Timestamps {
 public:
  Timestamps() = default;
  explicit Timestamps(std::vector<int64_t> times_ns);

  /// With both ends included.
  double count_in(Span span);

 private:
  size_t count_before(int64_t time_ns);

  std::vector<int64_t> times_ns_;
  size_t place_ = 0;
};

struct Marks {
  std::vector<Mark> list;  // by end time, across threads
  Timestamps call_starts;
  Timestamps op_starts;
  int64_t host_end_ns = 0;  // the window may go on past this, while the GPU finishes
  std::string_view optimizer;

  Recorded recorded_in(Span span) { return {call_starts.count_in(span), op_starts.count_in(span)}; }
};

/// `events` are the window's GPU events in order of launch. Threads that launch next to nothing
/// run in the background: what they wait for does not hold up the job.
Marks find_marks(const Workload& workload, Span window, std::span<const uint32_t> events);

}  // namespace ridgeline
