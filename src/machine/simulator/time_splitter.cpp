#include "machine/simulator/time_splitter.h"

#include "base/numbers.h"

namespace ridgeline {

void TimeSplitter::add(Span event, Resource resource) {
  event = {std::max(event.start_ns, window_.start_ns), std::min(event.end_ns, window_.end_ns)};
  if (event.end_ns <= event.start_ns) return;
  anything_.add(event);
  if (resource == Resource::kTransfer) return;
  kernels_or_communication_.add(event);
  if (resource == Resource::kCommunication) {
    communication_.add(event);
  } else {
    kernel_ns_[static_cast<size_t>(resource)] += kernels_.add(event);
  }
}

TimeSplit TimeSplitter::split(double steps) const {
  const auto step_ms = [steps](double ns) { return ns / steps / kNsPerMs; };
  return {step_ms(kernel_ns_[0]),
          step_ms(kernel_ns_[1]),
          step_ms(kernel_ns_[2]),
          step_ms(kernels_or_communication_.total_ns() - kernels_.total_ns()),
          step_ms(anything_.total_ns() - kernels_or_communication_.total_ns()),
          step_ms(window_.duration_ns() - anything_.total_ns())};
}

}  // namespace ridgeline
