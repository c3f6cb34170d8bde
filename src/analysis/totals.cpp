#include "analysis/totals.h"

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

Totals TotalsPool::add(const Timeline& timeline) {
  TotalsPool own;
  for (const GpuEvent& event : timeline.gpu) {
    cover(own.busy_, {timeline.origin_ns + event.start_ns, timeline.origin_ns + event.end_ns});
    if (event.kind != GpuKind::kKernel) continue;
    ++own.kernels_;
    own.kernel_ns_ += event.duration_ns();
  }
  kernels_ += own.kernels_;
  kernel_ns_ += own.kernel_ns_;
  std::vector<Span> both(busy_.size() + own.busy_.size());
  std::merge(busy_.begin(), busy_.end(), own.busy_.begin(), own.busy_.end(), both.begin(),
             [](const Span& a, const Span& b) { return a.start_ns < b.start_ns; });
  busy_.clear();
  for (const Span& span : both) cover(busy_, span);
  return own.totals();
}

Totals TotalsPool::totals() const {
  double busy_ns = 0;
  for (const Span& span : busy_) busy_ns += span.duration_ns();
  const Span all = busy_.empty() ? Span{} : Span{busy_.front().start_ns, busy_.back().end_ns};
  return {kernels_, kernel_ns_ / kNsPerUs, busy_ns / kNsPerUs, all.duration_ns() / kNsPerUs};
}

}  // namespace ridgeline
