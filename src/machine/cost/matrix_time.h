#pragma once

#include "job/ops/work.h"
#include "machine/cost/constants.h"
#include "ridgeline/gpu.h"

namespace ridgeline {

/// A matmul with few tiles is also split along k, into parts no shallower than this.
inline constexpr double kMinSplitDepth = 256;

/// The time of a matmul, a convolution or attention, without the launch floor.
///
/// A matmul is cut into tiles, which run on the SMs in waves. 4096 x 2304 in tiles of 128 x 256
/// makes 288 tiles: on 132 SMs that takes three waves, the last nearly empty, so smaller tiles
/// may win although each loads more for the arithmetic that it does. The best tiling is taken, and
/// no less than the time to move the operands.
double matrix_time_ns(const Work& work, const Gpu& gpu, const Constants& constants);

/// Whether a convolution is like a first layer, on the three colours of an image.
bool has_few_channels(const Work& work);

/// Whether a matmul has no tensor cores, and too many rows for the kernel that takes only a few.
bool is_tiled_on_ordinary_cores(const Work& work, const Gpu& gpu);

/// Whether every row of the operands starts on 16 bytes, as the fast kernels need.
bool is_aligned(const Work& work);

}  // namespace ridgeline
