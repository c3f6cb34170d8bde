// Many copies on the GPU in one launch.
#pragma once

#include <cuda.h>

#include "device.h"

namespace ridgeline::replay {

class CopyKernel {
 public:
  /// Has the driver compile it, for the current device.
  CopyKernel();

  /// On the default stream.
  void launch(std::span<const Copy> copies) const;

 private:
  CUfunction function_ = nullptr;
};

}  // namespace ridgeline::replay
