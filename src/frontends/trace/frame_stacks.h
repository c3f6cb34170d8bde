#pragma once

#include "frontends/trace/workload.h"
#include "machine/cost/constants.h"

namespace ridgeline {

/// A trace's own Python frames, as if they had been sampled with no profiler: the seconds are those
/// of one step, and leave out waits for the GPU.
StackSamples stacks_of_frames(const Workload& workload, const Constants& constants);

}  // namespace ridgeline
