#pragma once

#include "job/job.h"
#include "predict/parallel/scale_out.h"

namespace ridgeline {

/// Spreads a program over GPUs, with the placement of groups that gives the shortest step, and
/// returns that placement. Its tensors must be split already. Throws `Error`.
Layout place_on_gpus(Job& job, const Layout& layout);

}  // namespace ridgeline
