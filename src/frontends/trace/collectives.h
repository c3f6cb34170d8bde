#pragma once

#include <span>
#include <vector>

#include "decode/timeline/timeline.h"
#include "job/ops/kernel_names.h"

namespace ridgeline {

/// One rank's part in a collective: a kernel or, for Gloo, a span on a worker thread.
struct CollectiveCall : Span {
  Exchange exchange;
  double bytes = 0;  // the whole buffer, as nccl-tests counts it; 0 if unknown
  int64_t issued_ns = 0;
  uint32_t gpu_event = kNone;
};

/// Those of one device, in order of their start.
std::vector<CollectiveCall> find_collectives(const Timeline& timeline,
                                             std::span<const KernelTraits> traits_by_name,
                                             int64_t device);

}  // namespace ridgeline
