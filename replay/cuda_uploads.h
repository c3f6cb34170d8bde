// A ring of pinned memory, through which the host's bytes go to the GPU with no wait.
#pragma once

#include <c10/cuda/CUDAException.h>
#include <cuda_runtime_api.h>

#include <array>
#include <cstring>

#include "bounds.h"
#include "device.h"

namespace ridgeline::replay {

/// Never freed, as the GPU may be reading it. All its work is on the default stream.
class UploadRing {
 public:
  UploadRing() {
    C10_CUDA_CHECK(cudaHostAlloc(reinterpret_cast<void**>(&memory_), kParts * kPartBytes,
                                 cudaHostAllocPortable));
    for (cudaEvent_t& event : read_)
      C10_CUDA_CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  }

  void upload(const Copy& copy) {
    if (used_bytes_ + copy.bytes > kPartBytes) turn_to_next_part();
    char* staged = memory_ + static_cast<int64_t>(part_) * kPartBytes + used_bytes_;
    used_bytes_ += (copy.bytes + kLineBytes - 1) / kLineBytes * kLineBytes;
    const auto bytes = static_cast<size_t>(copy.bytes);
    std::memcpy(staged, copy.from, bytes);
    C10_CUDA_CHECK(cudaMemcpyAsync(copy.to, staged, bytes, cudaMemcpyHostToDevice, nullptr));
  }

 private:
  static constexpr size_t kParts = 4;
  static constexpr int64_t kPartBytes = kMaxUploadBytes;
  static constexpr int64_t kLineBytes = 256;

  /// This also bounds how far the host runs ahead.
  void turn_to_next_part() {
    C10_CUDA_CHECK(cudaEventRecord(read_[part_], nullptr));
    part_ = (part_ + 1) % kParts;
    used_bytes_ = 0;
    C10_CUDA_CHECK(cudaEventSynchronize(read_[part_]));
  }

  char* memory_ = nullptr;
  std::array<cudaEvent_t, kParts> read_{};  // by part: the GPU is done with it
  size_t part_ = 0;
  int64_t used_bytes_ = 0;
};

}  // namespace ridgeline::replay
