#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace ridgeline {

/// One look at a GPU. What a GPU cannot tell is absent.
struct GpuSample {
  int64_t time_ns = 0;  // since the epoch
  std::optional<double> power_w;
  std::optional<double> sm_mhz;
  std::optional<double> temperature_c;
  std::optional<double> energy_j;  // since the driver was loaded
  std::optional<double> memory_used_bytes;
  uint64_t throttle_reasons = 0;
  std::optional<double> busy_percent;  // of the last sixth of a second, with any kernel running
};

/// NVIDIA's management library, opened at run time. It only ever reads.
class Nvml {
 public:
  /// Throws `Error` if there is no driver or no GPU.
  Nvml();
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml();

  struct Device {
    std::string name;
    std::string uuid;  // as `plain_uuid` gives it
    std::optional<double> power_limit_w;
    std::optional<double> memory_bytes;
    void* handle = nullptr;
  };
  const std::vector<Device>& devices() const { return devices_; }
  GpuSample sample(const Device& device) const;
  /// The bytes that each process holds. In a container, the ids are those outside it.
  std::map<int, double> processes(const Device& device) const;

 private:
  /// Whether the function exists, and succeeded.
  template <typename... Arguments>
  bool call(const char* function, Arguments... arguments) const;

  void* library_;
  std::vector<Device> devices_;
};

/// The hex digits alone: NVML, CUPTI and PyTorch each dress a UUID differently.
std::string plain_uuid(std::string_view uuid);

}  // namespace ridgeline
