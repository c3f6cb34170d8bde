// Stands in for libnvidia-ml.so.1: one H100 at 650 W under its power cap, with no temperature
// sensor.

#include <chrono>
#include <cstdint>
#include <cstdio>

namespace {
constexpr int kNotSupported = 3;

int give(unsigned* place, unsigned value) {
  *place = value;
  return 0;
}
int give(char* place, unsigned size, const char* text) {
  return std::snprintf(place, size, "%s", text) < 0 ? 1 : 0;
}
}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
int nvmlInit_v2() { return 0; }
int nvmlDeviceGetCount_v2(unsigned* count) { return give(count, 1); }
int nvmlDeviceGetHandleByIndex_v2(unsigned /*index*/, void** /*handle*/) { return 0; }
int nvmlDeviceGetName(void* /*card*/, char* name, unsigned size) {
  return give(name, size, "An \"H100\"");
}
int nvmlDeviceGetUUID(void* /*card*/, char* uuid, unsigned size) {
  return give(uuid, size, "GPU-ab-cd");
}
int nvmlDeviceGetPowerUsage(void* /*card*/, unsigned* mw) { return give(mw, 650'000); }
int nvmlDeviceGetClockInfo(void* /*card*/, unsigned /*clock*/, unsigned* mhz) {
  return give(mhz, 1440);
}
int nvmlDeviceGetTemperature(void* /*card*/, unsigned /*sensor*/, unsigned* /*c*/) {
  return kNotSupported;
}
int nvmlDeviceGetCurrentClocksThrottleReasons(void* /*card*/, uint64_t* reasons) {
  *reasons = 0x4 | 0x1;
  return 0;
}
int nvmlDeviceGetTotalEnergyConsumption(void* /*card*/, uint64_t* mj) {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  *mj = 650 *
        static_cast<uint64_t>(std::chrono::duration_cast<std::chrono::milliseconds>(now).count());
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
