#include "decode/timeline/lookup.h"

#include "base/lists.h"
#include "base/text.h"

namespace ridgeline {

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

bool is_library_frame(std::string_view name) {
  return name.starts_with('<') || name.starts_with("nn.Module") || name.starts_with("torch/") ||
         name.starts_with("torch\\") || !contains(name, ".py(") ||
         contains_any(name, {"site-packages", "dist-packages", "/torch/", "threading.py",
                             "contextlib.py", "functools.py"});
}

bool is_from_amd(const Timeline& timeline) {
  return timeline.is_rocprof ||
         any_in(timeline.devices,
                [](const Device& device) {
                  return contains_any(device.name, {"AMD", "Instinct", "Radeon"});
                }) ||
         any_in(timeline.host, [&](const HostEvent& event) {
           return event.kind == HostKind::kCall && timeline.names[event.name].starts_with("hip");
         });
}

bool has_frames(const Timeline& timeline) {
  return any_in(timeline.threads, [](const Thread& thread) { return !thread.frames.empty(); });
}

const Thread& main_thread(const Timeline& timeline) {
  static const Thread none;
  const auto most = std::ranges::max_element(timeline.threads, {}, [](const Thread& thread) {
    return thread.events.empty() ? 0 : thread.frames.size();
  });
  return most == timeline.threads.end() ? none : *most;
}

uint32_t frame_around(const Timeline& timeline, uint32_t host_index) {
  const HostEvent& event = timeline.host[host_index];
  return innermost_at(timeline, timeline.threads[event.thread].frames, event.start_ns);
}

uint32_t user_frame_around(const Timeline& timeline, uint32_t frame) {
  return enclosing(timeline, frame, [](std::string_view name) { return !is_library_frame(name); });
}

uint32_t user_frame_of(const Timeline& timeline, uint32_t host_index) {
  return user_frame_around(timeline, frame_around(timeline, host_index));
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
