#include "machine/cost/occupancy.h"

#include <cmath>

#include "machine/hardware/rates.h"

namespace ridgeline {
namespace {

struct SmLimits {
  double warps;
  double blocks;
  double shared_kib;
};

SmLimits limits_of(double capability) {
  if (capability < 7) return {64, 32, 64};
  if (capability < 7.5) return {64, 32, 96};
  if (capability < 8) return {32, 16, 64};
  if (capability < 8.6) return {64, 32, 164};
  if (capability < 8.9) return {48, 16, 100};
  if (capability < 9 || capability >= 12) return {48, 24, 100};
  return {64, 32, 228};
}

double rounded_up(double value, double unit) { return std::ceil(value / unit) * unit; }

}  // namespace

std::optional<Residency> residency_of(const LaunchShape& launch, const Gpu& gpu) {
  if (is_amd(gpu) || launch.block_threads == 0 || launch.blocks == 0) return std::nullopt;
  const double capability = compute_capability(gpu);
  const SmLimits sm = limits_of(capability);
  const double warps = std::ceil(launch.block_threads / 32.0);
  // Registers come in units of 256 for a warp, from four files of 16K. From Ampere on the driver
  // keeps 1 KiB of each block's shared memory.
  const double warps_by_registers =
      4 * std::floor(16384 / rounded_up(32 * std::max(launch.thread_registers, 1.0), 256));
  const double shared_bytes =
      rounded_up(launch.block_shared_bytes + (capability >= 8 ? 1024 : 1), 128);
  const auto whole = [](double blocks) { return std::max(1.0, std::floor(blocks)); };
  return Residency{sm.blocks, whole(sm.warps / warps), whole(warps_by_registers / warps),
                   whole(1024 * sm.shared_kib / shared_bytes), sm.warps};
}

double tracing_cost_ns(const LaunchShape& launch, double time_ns, const Gpu& gpu) {
  constexpr double kWaveCostNs = 70;
  constexpr double kHiddenFromNs = 1200;
  const std::optional<Residency> residency = residency_of(launch, gpu);
  if (!residency) return 0;
  const double waves = std::floor(launch.blocks / (gpu.sms * residency->blocks()));
  const double above_dispatch_ns = time_ns - 1.05 * launch.blocks * block_dispatch_ns(gpu.sms);
  if (waves < 1 || above_dispatch_ns <= 0) return 0;
  return std::min(above_dispatch_ns,
                  waves * kWaveCostNs * std::min(1.0, kHiddenFromNs * waves / time_ns));
}

}  // namespace ridgeline
