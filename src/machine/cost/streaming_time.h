#pragma once

#include "job/ops/work.h"
#include "machine/cost/constants.h"
#include "ridgeline/gpu.h"

namespace ridgeline {

/// The time of any work but a matmul on tiles, without the launch floor.
///
/// Three things may limit it, and they overlap: moving its bytes, as often as it passes over them;
/// the instructions for each element, on all SMs; and the longest stretch that one block must do
/// alone. Batch norm on 16 channels of large images keeps only 16 SMs busy, however many there are.
double streaming_time_ns(const Work& work, const Gpu& gpu, const Constants& constants);

/// For a plain kernel to move so many bytes, some of which the op before has left in the cache.
double moving_ns(double bytes, const Gpu& gpu, const Constants& constants);

}  // namespace ridgeline
