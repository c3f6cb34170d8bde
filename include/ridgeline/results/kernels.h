#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ridgeline/results/common.h"

namespace ridgeline {

struct Row {
  std::string name;
  uint64_t calls = 0;
  double time_us = 0;
};

struct OpRow : Row {
  std::string shapes;
  std::string op_class;
  std::optional<double> flop;  // of one call
  std::optional<double> bytes;
  std::optional<double> tflop_s;
  std::optional<double> gb_s;
  std::optional<double> roof_fraction;
  std::string limit;
  std::optional<bool> tensor_cores;
};

struct Finding {
  std::string id;
  double saving_fraction = 0;  // of the kernel's time
  Range saving_fraction_range;
  std::optional<double> saving_ms;  // of a step, if there is a timeline
  std::string evidence;
  std::string how;
  std::string recipe;
};

/// One level of memory, as a kernel uses it.
struct MemoryLevel {
  std::string name;
  std::optional<double> use_fraction;
  std::optional<double> hit_fraction;
  std::optional<double> gb_s;
  std::optional<double> flop_per_byte;
};

struct Stall {
  std::string reason;
  double fraction = 0;
};

/// What the counters, or the launch alone, say of a kernel's longest launch.
struct KernelInside {
  std::string limit;  // hbm, l2, l1, compute or latency; empty with no counters
  bool is_done = false;
  std::string summary;
  std::optional<double> compute_fraction;
  std::optional<double> tflop_s;
  std::optional<double> occupancy_fraction;  // that its launch allows
  std::string occupancy_limit;
  std::vector<MemoryLevel> levels;
  std::vector<Stall> stalls;
};

struct KernelRow : Row {
  std::string short_name;
  std::string op_class;
  uint64_t graph_calls = 0;
  std::vector<Finding> findings;
  std::optional<KernelInside> inside;
};

/// One GPU in a log from nvidia-smi. The figures are means.
struct GpuLog {
  std::string gpu;
  uint64_t samples = 0;
  std::optional<double> duration_s;
  std::optional<double> power_w;
  std::optional<double> peak_power_w;
  std::optional<double> sm_mhz;
  std::optional<double> temperature_c;
  std::optional<double> busy_fraction;
  std::optional<double> peak_memory_mib;
  std::vector<std::string> throttled;
};

}  // namespace ridgeline
