#pragma once

#include <cstdint>

namespace ridgeline {

enum class GpuKind : uint8_t { kKernel, kCopy, kMemset, kWholeGraph };

/// What a kernel's launch asks of the SMs. A count of 0 is unknown.
struct LaunchShape {
  double blocks = 0;
  double block_threads = 0;
  double thread_registers = 0;
  double block_shared_bytes = 0;
};

}  // namespace ridgeline
