#include "capture/record/sampler.h"

#include <chrono>

namespace ridgeline {
namespace {

constexpr auto kPeriod = std::chrono::milliseconds(100);  // NVML's readings change no faster
constexpr size_t kMaxSamples = 6000;

}  // namespace

Sampler::Sampler()
    : by_device_(nvml_.devices().size()),
      thread_([this](const std::stop_token& stop) { sample_until(stop); }) {}

void Sampler::sample_until(const std::stop_token& stop) {
  for (; !stop.stop_requested(); std::this_thread::sleep_for(kPeriod)) {
    for (size_t i = 0; i < by_device_.size() && !paused_; ++i) {
      const GpuSample sample = nvml_.sample(nvml_.devices()[i]);
      const std::scoped_lock lock(mutex_);
      by_device_[i].push_back(sample);
      if (by_device_[i].size() > kMaxSamples) by_device_[i].pop_front();
    }
  }
}

std::vector<GpuSample> Sampler::samples_of(std::string_view uuid) const {
  const std::scoped_lock lock(mutex_);
  for (size_t i = 0; i < by_device_.size(); ++i) {
    if (by_device_.size() == 1 || nvml_.devices()[i].uuid == plain_uuid(uuid))
      return {by_device_[i].begin(), by_device_[i].end()};
  }
  return {};
}

}  // namespace ridgeline
