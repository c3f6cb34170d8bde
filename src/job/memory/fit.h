#pragma once

#include "ridgeline/gpu.h"
#include "ridgeline/results/memory.h"

namespace ridgeline {

// The one rule for whether a job fits in a GPU's memory.

/// What tensors can take of the memory that the allocator has: all but the blocks that it cannot
/// reuse.
double room_mib(double capacity_mib);
/// All of a GPU but its CUDA context.
double allocator_mib(const Gpu& gpu);
/// It is under 0 for what does not fit.
double spare_mib(const MemoryUse& use, const Gpu& gpu);
bool fits(const MemoryUse& use, const Gpu& gpu);
/// Without expandable segments, a KV cache that grows strands a third as much again.
bool fits_with_stranded_cache(MemoryUse use, const Gpu& gpu);

}  // namespace ridgeline
