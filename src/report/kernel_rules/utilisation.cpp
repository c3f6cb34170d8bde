#include "report/kernel_rules/utilisation.h"

#include <algorithm>

namespace ridgeline {
namespace {

// What a sound kernel reaches, of each peak.
constexpr double kSoundHbm = 0.88;
constexpr double kSoundCache = 0.85;
constexpr double kSoundIssue = 0.92;
constexpr double kRampNs = 4000;  // to fill the GPU, and to drain it

double resident_blocks(const Counters& c) {
  return std::fmin(std::fmin(c.blocks_by_slots, c.blocks_by_warps),
                   std::fmin(c.blocks_by_registers, c.blocks_by_shared));
}

}  // namespace

KernelUtilisation::KernelUtilisation(const Counters& counted)
    : counters(counted),
      is_counted(std::isfinite(counted.hbm_use) && std::isfinite(counted.sm_use)),
      // Hopper runs half of the plain fp16 FMAs in the tensor pipe, and counts them there.
      uses_tensor_cores(counted.tensor_use > 0.02 + known_or(counted.fp16_use_while_active, 0)),
      active(std::min(counted.active_cycles / counted.cycles, 1.0)),
      waves(known_or(counted.blocks / (counted.sms * resident_blocks(counted)), counted.waves)) {
  const Counters& c = counted;
  const auto whole_time = [&](double use) { return known_or(use * known_or(active, 1), 0); };
  uses = {
      known_or(c.hbm_use, 0), known_or(c.l2_use, 0), whole_time(c.l1_use_while_active),
      whole_time(c.issue_use_while_active),
      known_or(std::fmax(std::fmax(c.fma_use, c.fp64_use), std::fmax(c.tensor_use, c.sm_use)), 0)};
  hbm_bytes = known_or(c.hbm_read_bytes + c.hbm_write_bytes,
                       known_or(c.hbm_bytes, c.hbm_bytes_per_s * c.time_ns / 1e9));
  flop = c.cycles *
         (2 * c.ffma_rate + known_or(c.fadd_rate + c.fmul_rate, 0) +
          known_or(2 * c.dfma_rate + c.dadd_rate + c.dmul_rate, 0) + known_or(4 * c.hfma_rate, 0));
}

double KernelUtilisation::saving_with(const Uses& left, double least) const {
  const double busiest =
      std::max({left.hbm / kSoundHbm, left.l2 / kSoundCache, left.l1 / kSoundCache,
                left.issue / kSoundIssue, left.pipe / kSoundIssue, known_or(least, 0)});
  const double ramp = std::min(known_or(kRampNs / counters.time_ns, 0), 1.0);
  return std::clamp(1 - ramp - busiest, 0.0, 0.99);
}

std::string KernelUtilisation::occupancy_limit() const {
  const double blocks = resident_blocks(counters);
  if (!std::isfinite(blocks)) return "";
  return blocks == counters.blocks_by_warps       ? "warps"
         : blocks == counters.blocks_by_registers ? "registers"
         : blocks == counters.blocks_by_shared    ? "shared memory"
                                                  : "blocks";
}

}  // namespace ridgeline
