#include "capture/record/nvml.h"

#include <dlfcn.h>

#include <array>
#include <chrono>

#include "base/text.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

constexpr unsigned kSmClock = 1;
constexpr unsigned kGpuTemperature = 0;
constexpr unsigned kInstantPowerField = 186;

// NVML's own layouts.
struct FieldValue {
  unsigned field = 0;
  unsigned scope = 0;
  int64_t time_us = 0;
  int64_t latency_us = 0;
  unsigned type = 0;
  unsigned status = 0;
  uint64_t value = 0;
};
struct ProcessInfo {
  unsigned pid = 0;
  uint64_t used_bytes = 0;
  std::array<unsigned, 2> instances{};
};
struct Memory {
  uint64_t total = 0;
  uint64_t free = 0;
  uint64_t used = 0;
};

}  // namespace

template <typename... Arguments>
bool Nvml::call(const char* function, Arguments... arguments) const {
  const auto found = reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, function));
  return found != nullptr && found(arguments...) == 0;
}

Nvml::Nvml() : library_(dlopen("libnvidia-ml.so.1", RTLD_NOW)) {
  if (library_ == nullptr) throw Error("no NVIDIA driver was found (libnvidia-ml.so.1).");
  if (!call("nvmlInit_v2")) throw Error("the NVIDIA driver does not answer. Check nvidia-smi.");
  unsigned count = 0;
  call("nvmlDeviceGetCount_v2", &count);
  for (unsigned i = 0; i < count; ++i) {
    Device device;
    if (!call("nvmlDeviceGetHandleByIndex_v2", i, &device.handle)) continue;
    std::array<char, 96> text{};
    const auto size = static_cast<unsigned>(text.size());
    if (call("nvmlDeviceGetName", device.handle, text.data(), size)) device.name = text.data();
    if (call("nvmlDeviceGetUUID", device.handle, text.data(), size))
      device.uuid = plain_uuid(text.data());
    if (unsigned mw = 0; call("nvmlDeviceGetEnforcedPowerLimit", device.handle, &mw))
      device.power_limit_w = mw / 1e3;
    if (Memory memory; call("nvmlDeviceGetMemoryInfo", device.handle, &memory))
      device.memory_bytes = memory.total;
    devices_.push_back(std::move(device));
  }
  if (!devices_.empty()) return;
  call("nvmlShutdown");
  throw Error("the NVIDIA driver sees no GPU. Check nvidia-smi.");
}

Nvml::~Nvml() { call("nvmlShutdown"); }

GpuSample Nvml::sample(const Device& device) const {
  GpuSample sample{
      std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count()};
  unsigned value = 0;
  // From Ampere on, the plain power reading is a mean over a whole second.
  if (FieldValue field{kInstantPowerField};
      call("nvmlDeviceGetFieldValues", device.handle, 1, &field) && field.status == 0) {
    sample.power_w = static_cast<uint32_t>(field.value) / 1e3;
  } else if (call("nvmlDeviceGetPowerUsage", device.handle, &value)) {
    sample.power_w = value / 1e3;
  }
  if (call("nvmlDeviceGetClockInfo", device.handle, kSmClock, &value)) sample.sm_mhz = value;
  if (call("nvmlDeviceGetTemperature", device.handle, kGpuTemperature, &value))
    sample.temperature_c = value;
  if (uint64_t mj = 0; call("nvmlDeviceGetTotalEnergyConsumption", device.handle, &mj))
    sample.energy_j = static_cast<double>(mj) / 1e3;
  if (Memory memory; call("nvmlDeviceGetMemoryInfo", device.handle, &memory))
    sample.memory_used_bytes = memory.used;
  if (std::array<unsigned, 2> rates{};
      call("nvmlDeviceGetUtilizationRates", device.handle, rates.data()))
    sample.busy_percent = rates[0];
  if (!call("nvmlDeviceGetCurrentClocksEventReasons", device.handle, &sample.throttle_reasons)) {
    call("nvmlDeviceGetCurrentClocksThrottleReasons", device.handle, &sample.throttle_reasons);
  }
  return sample;
}

std::map<int, double> Nvml::processes(const Device& device) const {
  std::vector<ProcessInfo> list(256);
  auto count = static_cast<unsigned>(list.size());
  std::map<int, double> bytes;
  if (!call("nvmlDeviceGetComputeRunningProcesses_v3", device.handle, &count, list.data()))
    return bytes;
  list.resize(std::min<size_t>(count, list.size()));
  for (const ProcessInfo& process : list)
    bytes[static_cast<int>(process.pid)] +=
        process.used_bytes == UINT64_MAX ? 0 : static_cast<double>(process.used_bytes);
  return bytes;
}

std::string plain_uuid(std::string_view uuid) {
  std::string digits = lower_case(without_prefix(uuid, "GPU-"));
  std::erase(digits, '-');
  return digits;
}

}  // namespace ridgeline
