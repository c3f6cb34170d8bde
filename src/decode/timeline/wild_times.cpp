#include "decode/timeline/wild_times.h"

#include <algorithm>

namespace ridgeline {
namespace {

constexpr int64_t kSecondNs = 1'000'000'000;
constexpr int64_t kHourNs = 3600 * kSecondNs;
constexpr size_t kSamples = 4096;

/// Real events lie within an hour, or ten times their own spread, of the bulk.
Span plausible_window(const Timeline& timeline) {
  std::vector<int64_t> starts_ns;
  const auto sample = [&](const auto& events) {
    for (size_t i = 0; i < events.size(); i += events.size() / kSamples + 1) {
      if (events[i].start_ns != 0) starts_ns.push_back(events[i].start_ns);
    }
  };
  // Wild stamps come from the GPU's clock, so the host's events are the better witnesses.
  sample(timeline.host);
  if (starts_ns.empty()) sample(timeline.gpu);
  if (starts_ns.empty()) return {0, INT64_MAX};
  std::sort(starts_ns.begin(), starts_ns.end());

  // The bulk is the tightest run that holds a majority.
  const size_t half = starts_ns.size() / 2;
  Span bulk{starts_ns[0], starts_ns[half]};
  for (size_t i = 1; i + half < starts_ns.size(); ++i) {
    const Span run{starts_ns[i], starts_ns[i + half]};
    if (run.duration_ns() < bulk.duration_ns()) bulk = run;
  }
  const auto spread_ns = std::min(bulk.end_ns - bulk.start_ns, 1000 * kHourNs);
  const int64_t reach_ns = std::max(kHourNs, 10 * spread_ns);
  Span window{bulk.start_ns - reach_ns, bulk.end_ns + reach_ns};
  const bool clock_starts_near_zero = starts_ns[0] < std::max(10 * kSecondNs, 10 * spread_ns);
  if (!clock_starts_near_zero) window.start_ns = std::max<int64_t>(window.start_ns, 1);
  return window;
}

}  // namespace

void set_aside_wild_times(Timeline& timeline) {
  const Span window = plausible_window(timeline);
  const auto keep_plausible = [&](auto& events) {
    const auto* end = std::remove_if(events.begin(), events.end(), [&](const Span& event) {
      return event.start_ns < window.start_ns || event.end_ns > window.end_ns;
    });
    const auto kept = static_cast<size_t>(end - events.begin());
    if (kept < events.size()) {
      timeline.defects.add(Defect::kUnusableTime, {}, events.size() - kept);
    }
    events.truncate(kept);
  };
  keep_plausible(timeline.host);
  keep_plausible(timeline.gpu);
}

}  // namespace ridgeline
