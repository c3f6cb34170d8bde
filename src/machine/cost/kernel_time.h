#pragma once

#include "job/ops/work.h"
#include "machine/cost/constants.h"
#include "ridgeline/gpu.h"

namespace ridgeline {

/// How long a library's kernels take for some work at the boost clock, back to back.
double kernel_time_ns(const Work& work, double kernels, const Gpu& gpu, const Constants& constants);

/// A prediction, and by how much it is likely to be off either way.
struct Estimate {
  double ns = 0;
  double uncertainty_ns = 0;
};

Estimate time_new_work(const Work& work, double kernels, const Gpu& gpu,
                       const Constants& constants);

/// The time of work that was measured in another form: measured x model(after) / model(before).
/// The measurement counts for nothing if another kind of kernel will run, and fades as an op that
/// was mostly launch floor grows.
Estimate retime(const Work& before, double measured_ns, const Work& after, double kernels,
                const Gpu& gpu, const Constants& constants);

}  // namespace ridgeline
