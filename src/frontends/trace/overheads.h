#pragma once

#include <span>
#include <vector>

#include "frontends/trace/workload.h"
#include "job/program/program.h"

namespace ridgeline {

/// A stretch of the host's time that a range, a frame or a call gives to an overhead.
struct OverheadSpan : Span {
  Overhead overhead = Overhead::kNothing;
  uint32_t event = kNone;
};

/// In order. Of several that overlap, the outermost stands for all.
std::vector<OverheadSpan> find_overheads(const Workload& workload);
/// Null if there is none.
const OverheadSpan* overhead_at(std::span<const OverheadSpan> overheads, int64_t time_ns);
/// Those that overlap a window.
std::span<const OverheadSpan> overheads_in(std::span<const OverheadSpan> overheads, Span window);

/// Whether a call returned only when its GPU event had ended.
bool awaits(const HostEvent& call, const GpuEvent& event);
/// Whether nearly every launch does.
bool do_launches_block(const Timeline& timeline);

/// Marks the actions of a step that belong to overheads, and notes how it uses its GPUs.
void note_overheads(const Workload& workload, std::span<const OverheadSpan> overheads,
                    const Step& step, Program& program);

}  // namespace ridgeline
