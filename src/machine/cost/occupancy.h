#pragma once

#include <algorithm>
#include <optional>

#include "job/ops/launch.h"
#include "ridgeline/gpu.h"

namespace ridgeline {

/// How many blocks of a launch one SM can hold, by each of its resources.
struct Residency {
  double by_slots = 0;
  double by_warps = 0;
  double by_registers = 0;
  double by_shared = 0;
  double max_warps = 0;

  double blocks() const { return std::min({by_slots, by_warps, by_registers, by_shared}); }
};

/// Nothing for AMD, or if the launch's block was not recorded.
std::optional<Residency> residency_of(const LaunchShape& launch, const Gpu& gpu);

/// The GPU starts no more than one block in this time, however short they are.
inline double block_dispatch_ns(double sms) { return 80 / sms; }

/// What CUPTI adds to a kernel by timing each of its blocks. bench/recording/jobs/block_cost.cu
/// measures it: 70 ns a wave, which longer waves hide in their waits for memory.
double tracing_cost_ns(const LaunchShape& launch, double time_ns, const Gpu& gpu);

}  // namespace ridgeline
