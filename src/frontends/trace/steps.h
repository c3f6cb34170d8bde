#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "decode/timeline/timeline.h"
#include "job/ops/served_batch.h"

namespace ridgeline {

/// One turn of the job's loop. GPU events belong to the step that launched them, wherever they
/// ran: when the GPU is the limit, the host is steps ahead.
struct Step {
  Span host;
  std::span<const uint32_t> gpu_events;  // indices into Timeline::gpu, in order of launch
  std::optional<int64_t> number;         // the profiler's
  std::optional<ServedBatch> batch;
};

enum class StepSource : uint8_t { kProfilerStep, kLaunchPattern, kForwardPass, kWholeTrace };

struct Steps {
  std::vector<Step> list;
  StepSource source = StepSource::kWholeTrace;
};

/// `launched` is the result of `in_launch_order`, and must outlive the steps.
Steps find_steps(const Timeline& timeline, std::span<const uint32_t> launched);

/// Gives each step the events launched in it, and drops those with none.
std::vector<Step> with_events(const Timeline& timeline, std::span<const uint32_t> launched,
                              const std::vector<Step>& marks);

/// When a GPU event was launched; its own start if the trace does not say.
int64_t launch_time_ns(const Timeline& timeline, const GpuEvent& event);

/// A device's events in order of launch, without those that were launched before the trace began.
std::vector<uint32_t> in_launch_order(const Timeline& timeline, int64_t device);

/// The whole trace, from its first event to its last.
inline Span whole_span(const Timeline& timeline) { return timeline.span; }

}  // namespace ridgeline
