#include "profile/lookup.h"

#include "base/text.h"

namespace ridgeline {
namespace {

bool is_library_frame(std::string_view name) {
  return name.starts_with('<') || name.starts_with("nn.Module") || name.starts_with("torch/") ||
         name.starts_with("torch\\") || !contains(name, ".py(") ||
         contains_any(name, {"site-packages", "dist-packages", "/torch/", "threading.py",
                             "contextlib.py", "functools.py"});
}

}  // namespace

std::span<const uint32_t> events_in(const Timeline& timeline, const Thread& thread, Span window) {
  const auto from = [&](int64_t time_ns) {
    return std::partition_point(thread.events.begin(), thread.events.end(), [&](uint32_t index) {
      return timeline.host[index].start_ns < time_ns;
    });
  };
  return {from(window.start_ns), from(window.end_ns)};
}

uint32_t innermost_at(const Timeline& timeline, const std::vector<uint32_t>& order,
                      int64_t time_ns) {
  const auto after = std::partition_point(order.begin(), order.end(), [&](uint32_t index) {
    return timeline.host[index].start_ns <= time_ns;
  });
  uint32_t at = after == order.begin() ? kNone : *(after - 1);
  while (at != kNone && !timeline.host[at].holds(time_ns)) at = timeline.host[at].parent;
  return at;
}

uint32_t user_frame_of(const Timeline& timeline, uint32_t host_index) {
  const HostEvent& event = timeline.host[host_index];
  uint32_t frame = innermost_at(timeline, timeline.threads[event.thread].frames, event.start_ns);
  while (frame != kNone && is_library_frame(timeline.name_of(frame))) {
    frame = timeline.host[frame].parent;
  }
  return frame;
}

uint32_t outermost_op(const Timeline& timeline, uint32_t host_index) {
  uint32_t outermost = kNone;
  for (uint32_t at = host_index; at != kNone; at = timeline.host[at].parent) {
    if (timeline.host[at].kind == HostKind::kOp) outermost = at;
    if (timeline.host[at].kind == HostKind::kAnnotation && outermost != kNone) break;
  }
  return outermost;
}

}  // namespace ridgeline
