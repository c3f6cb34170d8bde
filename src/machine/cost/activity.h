#pragma once

#include "job/ops/kernel_names.h"
#include "machine/cost/family.h"

namespace ridgeline {

/// What the GPU does for a while, at its top clock. The uses are shares of each unit's peak.
struct Activity {
  double time_ns = 0;
  bool is_kernel = false;  // rather than a gap or a copy, which no clock slows
  double tensor = 0;
  double vector = 0;
  double memory = 0;
  double other_j = 0;  // in links, and in units that the GPU's own constants do not cover
  double repeats = 1;
};

/// Of a kernel that takes `time_ns` of its op's `op_ns`. With no shapes its name and length must
/// do.
Activity activity_of(const KernelTraits& kernel, const Work& work, double time_ns, double op_ns,
                     const Gpu& gpu, const Family& family);

/// How much longer a kernel takes if memory, and the SMs, each take so many times as long.
///
/// Its use of the memory bus shows how much of its time is memory's; the rest is the SMs'. A kernel
/// at 45% of the bandwidth is mostly held by its SMs, and so gains little from faster memory.
double time_ratio(const Activity& activity, double memory_ratio, double core_ratio, const Gpu& gpu,
                  const Family& family);

/// The share of a kernel's time that it would take if only memory limited it.
double memory_share(const Activity& activity);

}  // namespace ridgeline
