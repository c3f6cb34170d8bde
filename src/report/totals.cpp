#include "report/totals.h"

#include <algorithm>

#include "base/numbers.h"

namespace ridgeline {
namespace {

void cover(std::vector<Span>& spans, Span next) {
  if (spans.empty() || next.start_ns > spans.back().end_ns) {
    spans.push_back(next);
  } else {
    spans.back().end_ns = std::max(spans.back().end_ns, next.end_ns);
  }
}

}  // namespace

BusyTime busy_time(const Timeline& timeline) {
  BusyTime busy;
  busy.spans.reserve(timeline.gpu.size());
  for (const GpuEvent& event : timeline.gpu) {
    cover(busy.spans, {timeline.origin_ns + event.start_ns, timeline.origin_ns + event.end_ns});
    if (event.kind != GpuKind::kKernel) continue;
    ++busy.kernels;
    busy.kernel_ns += event.duration_ns();
  }
  return busy;
}

void BusyTime::add(BusyTime other) {
  kernels += other.kernels;
  kernel_ns += other.kernel_ns;
  if (spans.empty()) {
    spans = std::move(other.spans);
    return;
  }
  std::vector<Span> both(spans.size() + other.spans.size());
  std::merge(spans.begin(), spans.end(), other.spans.begin(), other.spans.end(), both.begin(),
             [](const Span& a, const Span& b) { return a.start_ns < b.start_ns; });
  spans.clear();
  for (const Span& span : both) cover(spans, span);
}

Totals BusyTime::totals() const {
  double busy_ns = 0;
  for (const Span& span : spans) busy_ns += span.duration_ns();
  const Span all = spans.empty() ? Span{} : Span{spans.front().start_ns, spans.back().end_ns};
  return {kernels, kernel_ns / kNsPerUs, busy_ns / kNsPerUs, all.duration_ns() / kNsPerUs};
}

}  // namespace ridgeline
