#pragma once

#include <span>
#include <vector>

#include "decode/timeline/timeline.h"

namespace ridgeline {

/// A thread's events that start in a window.
std::span<const uint32_t> events_in(const Timeline& timeline, const Thread& thread, Span window);

/// The innermost of a thread's events, or of its frames, that is open at a moment; or kNone.
uint32_t innermost_at(const Timeline& timeline, const std::vector<uint32_t>& order,
                      int64_t time_ns);

/// The nearest of a host event and those around it whose name passes the test, or kNone.
template <typename Test>
uint32_t enclosing(const Timeline& timeline, uint32_t host_index, Test test) {
  while (host_index != kNone && !test(timeline.name_of(host_index)))
    host_index = timeline.host[host_index].parent;
  return host_index;
}

/// Whether a host event is autograd running one node of a backward pass.
inline bool is_backward_node(std::string_view name) { return name.starts_with("autograd::engine"); }

/// Whether it was recorded on AMD's GPUs, where NVIDIA's tools are of no use.
bool is_from_amd(const Timeline& timeline);

bool has_frames(const Timeline& timeline);
/// The one that runs ops and has the most Python frames.
const Thread& main_thread(const Timeline& timeline);
/// Whether a frame is PyTorch's or Python's own.
bool is_library_frame(std::string_view name);
/// The innermost Python frame around a host event, or kNone.
uint32_t frame_around(const Timeline& timeline, uint32_t host_index);
/// The nearest of a frame and its callers that is not a library's, or kNone.
uint32_t user_frame_around(const Timeline& timeline, uint32_t frame);
/// The innermost Python frame of the user's own code around a host event, or kNone.
uint32_t user_frame_of(const Timeline& timeline, uint32_t host_index);

/// The outermost op around a host event, below any annotation: what the user's code called.
/// kNone if there is none.
uint32_t outermost_op(const Timeline& timeline, uint32_t host_index);

}  // namespace ridgeline
