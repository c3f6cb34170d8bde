#pragma once

#include <span>
#include <vector>

#include "decode/timeline/timeline.h"
#include "job/ops/kernel_names.h"

namespace ridgeline {

/// An op of a capture, and its kernels in one replay.
struct CapturedCall {
  const Capture* capture = nullptr;
  const HostEvent* op = nullptr;
  std::vector<uint32_t> gpu_events;
};

/// Nothing ties a graph's node to the op that made it, but both come in one order. So the two lists
/// are aligned, as in a diff, by what the kernels' names give away.
std::vector<CapturedCall> find_captured_calls(const Timeline& timeline,
                                              std::span<const KernelTraits> traits_by_name);

}  // namespace ridgeline
