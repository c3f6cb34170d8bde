#pragma once

#include <span>
#include <vector>

#include "frontends/trace/workload.h"
#include "job/program/program.h"

namespace ridgeline {

/// A stretch of the host's time that a range, a frame or a call gives to a chore.
struct ChoreSpan : Span {
  Chore chore = Chore::kNothing;
  uint32_t event = kNone;
};

/// In order. Of several that overlap, the outermost stands for all.
std::vector<ChoreSpan> find_chores(const Workload& workload);
/// Null if there is none.
const ChoreSpan* chore_at(std::span<const ChoreSpan> chores, int64_t time_ns);
/// Those that overlap a window.
std::span<const ChoreSpan> chores_in(std::span<const ChoreSpan> chores, Span window);

/// Whether a call returned only when its GPU event had ended.
bool awaits(const HostEvent& call, const GpuEvent& event);
/// Whether nearly every launch does.
bool do_launches_block(const Timeline& timeline);

/// Marks the actions of a step that belong to chores, and notes how it uses its GPUs.
void note_chores(const Workload& workload, std::span<const ChoreSpan> chores, const Step& step,
                 Program& program);

}  // namespace ridgeline
