#pragma once

#include <cstdint>
#include <string>

namespace ridgeline {

/// A GPU as a recording names it.
struct Device {
  int64_t id = 0;
  std::string name;
  int sms = 0;
  int compute_major = 0;
  double memory_bytes = 0;
};

struct PowerSample {
  double time_s = 0;  // on the recording's own clock
  double power_w = 0;
  double sm_mhz = 0;  // 0 if unknown
};

}  // namespace ridgeline
