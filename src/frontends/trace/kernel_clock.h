#pragma once

#include <algorithm>
#include <vector>

#include "base/coverage.h"
#include "frontends/trace/workload.h"

namespace ridgeline {

/// How long kernels have run on the device by any moment, without collectives and transfers.
class KernelClock {
 public:
  explicit KernelClock(const Workload& workload) : workload_(workload) {
    Coverage covered;
    for (uint32_t i = 0; i < workload.timeline.gpu.size(); ++i) {
      if (i % kEventsPerMark == 0) marks_.push_back(covered);
      add(i, covered);
    }
  }
  double within(Span span) const { return by(span.end_ns) - by(span.start_ns); }

 private:
  static constexpr uint32_t kEventsPerMark = 16;

  void add(uint32_t index, Coverage& covered) const {
    const GpuEvent& event = workload_.timeline.gpu[index];
    if (workload_.is_on_device(event) && workload_.traits(event).op_class < OpClass::kCommunication)
      covered.add(event);
  }

  double by(int64_t time_ns) const {
    const Column<GpuEvent>& events = workload_.timeline.gpu;
    const auto begun = static_cast<uint32_t>(
        std::ranges::lower_bound(events, time_ns, {}, &Span::start_ns) - events.begin());
    if (begun == 0) return 0;
    const uint32_t mark = (begun - 1) / kEventsPerMark;
    Coverage covered = marks_[mark];
    for (uint32_t i = mark * kEventsPerMark; i < begun; ++i) add(i, covered);
    return covered.total_ns() -
           Span{std::min(time_ns, covered.end_ns()), covered.end_ns()}.duration_ns();
  }

  const Workload& workload_;
  std::vector<Coverage> marks_;  // as it stood before each run of events
};

}  // namespace ridgeline
