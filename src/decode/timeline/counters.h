#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

namespace ridgeline {

/// Every comparison with it is false, so a rule that lacks a counter does not fire.
inline constexpr double kNotCounted = std::numeric_limits<double>::quiet_NaN();

/// What is known of one launch of a kernel, or of several alike. A `_use` is a share of that unit's
/// peak over the kernel's whole time.
struct Counters {
  std::string name;
  double calls = 1;
  double time_ns = kNotCounted;  // of one

#define COUNTER(member, metric, label) double member = kNotCounted;
#include "decode/timeline/counters.def"
#undef COUNTER

  std::vector<std::pair<std::string, double>> stalls;  // cycles for each instruction, by reason
};

/// The samples of one GPU in a log from nvidia-smi.
struct LoggedSample {
  std::string gpu;  // its index, or whatever else tells it from the others
  double time_s = kNotCounted;
  double power_w = kNotCounted;
  double sm_mhz = kNotCounted;
  double temperature_c = kNotCounted;
  double busy_percent = kNotCounted;
  double memory_mib = kNotCounted;
  uint64_t throttle_reasons = 0;
  // Of PCIe.
  double link_lanes = kNotCounted;
  double max_link_lanes = kNotCounted;
  double link_generation = kNotCounted;
  double max_link_generation = kNotCounted;
};

}  // namespace ridgeline
