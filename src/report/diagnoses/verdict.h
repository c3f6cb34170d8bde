#pragma once

#include <string>

#include "job/job.h"
#include "machine/simulator/replay.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

/// Whether this much of the step could decide the verdict.
bool is_large_part(double part_ms, const TimeSplit& time);

/// Idle time, communication or transfers decide if one of them takes a large part of the step.
/// Otherwise the GPU is the limit: compute or memory, by which holds more of its time.
Verdict judge(const Job& job, const Replay& replay, const TimeSplit& time);

/// The verdict names the largest part of the step, and a cause what can be removed. Where the first
/// cause is not about the communication or the copies that the verdict names, this has it say so.
void relate_verdict_to_first_cause(Report& report);

}  // namespace ridgeline
