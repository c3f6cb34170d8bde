#pragma once

#include <algorithm>
#include <vector>

#include "base/coverage.h"
#include "frontends/trace/workload.h"

namespace ridgeline {

/// How long kernels have run on the device by any moment, without collectives and transfers.
class KernelClock {
 public:
  explicit KernelClock(const Workload& workload) {
    Coverage covered;
    for (const GpuEvent& event : workload.timeline.gpu) {
      if (!workload.is_on_device(event) ||
          workload.traits(event).op_class >= OpClass::kCommunication)
        continue;
      covered.add(event);
      marks_.push_back({event.start_ns, covered.end_ns(), covered.total_ns()});
    }
  }
  double within(Span span) const { return by(span.end_ns) - by(span.start_ns); }

 private:
  struct Mark {
    int64_t start_ns = 0;
    int64_t covered_until_ns = 0;
    double total_ns = 0;
  };
  double by(int64_t time_ns) const {
    const auto next = std::partition_point(
        marks_.begin(), marks_.end(), [&](const Mark& mark) { return mark.start_ns < time_ns; });
    if (next == marks_.begin()) return 0;
    const Mark& last = *(next - 1);
    return last.total_ns -
           Span{std::min(time_ns, last.covered_until_ns), last.covered_until_ns}.duration_ns();
  }
  std::vector<Mark> marks_;
};

}  // namespace ridgeline
