#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <thread>

#include "capture/record/nvml.h"

namespace ridgeline {

/// Samples every GPU on a thread of its own, and keeps the last ten minutes.
class Sampler {
 public:
  /// Throws `Error` if there is no driver or no GPU.
  Sampler();

  /// Of the GPU with this UUID, or of the only one.
  std::vector<GpuSample> samples_of(std::string_view uuid) const;
  void pause(bool paused) { paused_ = paused; }

 private:
  void sample_until(const std::stop_token& stop);

  Nvml nvml_;
  std::atomic<bool> paused_ = false;
  mutable std::mutex mutex_;
  std::vector<std::deque<GpuSample>> by_device_;
  std::jthread thread_;
};

}  // namespace ridgeline
