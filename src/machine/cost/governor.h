#pragma once

#include <optional>
#include <span>
#include <vector>

#include "machine/cost/power.h"
#include "ridgeline/error.h"

namespace ridgeline {

struct ClockPolicy {
  std::optional<double> power_limit_w;  // otherwise the rated power
  std::optional<double> clock_mhz;      // the most that is allowed
  bool has_schedule = false;            // lowers the clock in phases that do not need it
  bool interleaves = false;             // spreads hot kernels evenly among cool ones
};

/// Throws `Error` for a cap that the GPU could not keep to.
void check_policy(const ClockPolicy& policy, const Gpu& gpu);

/// Why a step that draws so much misses its cap, which it does only if no clock keeps to that.
/// Empty if it keeps to it.
std::string why_cap_is_missed(const ClockPolicy& policy, double power_w);

struct MissedCap : Error {
  MissedCap(const Gpu& gpu, const std::string& why)
      : Error(gpu.name + ": " + why + ". Give a higher power limit.") {}
};

struct GovernorResult {
  std::vector<double> stretches;  // of each activity
  double time_ns = 0;
  double energy_j = 0;
  double clock = 1;  // the mean, as a share of the top one
  double peak_c = 0;
  bool is_throttled = false;
  double min_w = 0;  // that it draws at the lowest clock, if a cap was set
};

/// Runs a step again and again. Every 20 ms the governor takes the highest clock at which the last
/// 80 ms of work would have kept to the limit. So a matmul runs at full speed for a while after a
/// cool phase, and a step that is shorter than the history runs at one clock throughout.
GovernorResult govern(std::span<const Activity> step, const PowerModel& model,
                      const ClockPolicy& policy);

}  // namespace ridgeline
