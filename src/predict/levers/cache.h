#pragma once

#include <span>
#include <vector>

#include "job/ops/accesses.h"
#include "ridgeline/gpu.h"

namespace ridgeline {

/// The bytes that each op of a repeating step moves to and from memory, behind the GPU's last
/// cache.
///
/// Tensors pass through in blocks, an op's operands side by side. A write costs nothing until its
/// block is evicted, so one that is overwritten in time never reaches memory. The policy "reuse"
/// evicts the block whose next use is furthest off, which is the most that any hint could achieve.
std::vector<double> memory_traffic(std::span<const OpAccesses> step, const Gpu& gpu);

}  // namespace ridgeline
