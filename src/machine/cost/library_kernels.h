#pragma once

#include <string>
#include <vector>

#include "job/ops/models/models.h"
#include "machine/cost/constants.h"
#include "ridgeline/gpu.h"

namespace ridgeline {

struct LibraryKernel {
  std::string name;  // made up, but such that `kernel_traits` reads it rightly
  double ns = 0;
};

/// The kernels that PyTorch and NVIDIA's libraries would launch for an op that was never run, with
/// those that only serve it, such as changes of layout. Times are at the boost clock.
std::vector<LibraryKernel> library_kernels(const OpFacts& op, const Work& work, const Gpu& gpu,
                                           const Constants& constants);

/// A copy between the host's memory and the GPU's.
double transfer_ns(double bytes, bool is_pinned, const Gpu& gpu);

}  // namespace ridgeline
