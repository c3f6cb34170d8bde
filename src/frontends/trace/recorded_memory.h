#pragma once

#include "frontends/trace/workload.h"
#include "job/memory/footprint.h"

namespace ridgeline {

/// From the allocator's events, if there are any. `estimate` tells apart what was there before the
/// trace began.
std::optional<Footprint> recorded_footprint(const Workload& workload, const MemoryUse& estimate);

}  // namespace ridgeline
