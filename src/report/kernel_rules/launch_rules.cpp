#include <fmt/core.h>

#include "base/units.h"
#include "machine/cost/occupancy.h"
#include "report/kernel_rules/rules.h"

namespace ridgeline {
namespace {

constexpr double kUsualBlockThreads = 256;
constexpr double kEnoughOccupancy = 0.7;
constexpr double kBusyUnit = 0.7;  // more warps cannot help a kernel with a unit this busy
// With no counters nothing shows the next limit, so only this share of a gain is expected.
constexpr double kUncountedShare = 0.6;

double expected(const KernelUtilisation& load, const KernelUtilisation::Uses& left, double least) {
  return load.saving_with(left, least) * (load.is_counted ? 1 : kUncountedShare);
}

}  // namespace

std::optional<Fault> block_size(const KernelUtilisation& load) {
  const Counters& c = load.counters;
  if (!(c.blocks >= c.sms)) return {};  // too few blocks is the greater fault
  const double lanes = c.block_threads / (32 * std::ceil(c.block_threads / 32));
  const bool waits_for_blocks = c.blocks * block_dispatch_ns(c.sms) > 0.7 * c.time_ns;
  const bool fills_slots = c.block_threads <= 32 && c.occupancy_ceiling < 0.7 && load.waves > 1;
  if (!(lanes < 0.85) && !(c.block_threads < 128 && (waits_for_blocks || fills_slots))) return {};

  const KernelUtilisation::Uses& now = load.uses;
  const double least = waits_for_blocks ? c.block_threads / kUsualBlockThreads
                                        : lanes * (fills_slots ? c.occupancy_ceiling : 1);
  const std::string why =
      lanes < 0.85 ? fmt::format("leave {} of each warp's lanes idle", format_percent(1 - lanes))
      : waits_for_blocks ? "end faster than the GPU can start them"
                         : fmt::format("fill an SM's block slots at {} occupancy",
                                       format_percent(c.occupancy_ceiling));
  return Fault{expected(load, {.hbm = now.hbm, .issue = now.issue * lanes}, least),
               fmt::format("Blocks of {} {}.", format_count(c.block_threads, "thread"), why)};
}

std::optional<Fault> small_grid(const KernelUtilisation& load) {
  const Counters& c = load.counters;
  const bool leaves_sms = c.blocks < 0.85 * c.sms;
  const bool leaves_warps = load.is_counted && !load.uses_tensor_cores && load.waves < 0.4 &&
                            c.occupancy < 0.4 && load.uses.most() < kBusyUnit;
  if (!leaves_sms && !leaves_warps) return {};
  const double least = leaves_warps
                           ? std::min(c.blocks / c.sms, 1.0) * c.occupancy / kEnoughOccupancy
                           : c.blocks / c.sms;
  return Fault{expected(load, load.uses, least),
               leaves_sms
                   ? fmt::format("It has {} for {} SMs.", format_count(c.blocks, "block"),
                                 format_count(c.sms))
                   : fmt::format("Its {} fill {} of the SMs' capacity.",
                                 format_count(c.blocks, "block"), format_percent(load.waves))};
}

std::optional<Fault> tail(const KernelUtilisation& load) {
  const Counters& c = load.counters;
  const double blocks_each = c.blocks / c.sms;
  if (!(blocks_each > 1 && load.waves < 5)) return {};
  const double balance = blocks_each / std::ceil(blocks_each);
  if (balance > 0.9 &&
      !(load.waves > 1 && std::fmod(load.waves, 1) > 0 && std::fmod(load.waves, 1) < 0.5))
    return {};
  const double active = known_or(load.active, balance);
  if (active > 0.88) return {};
  return Fault{
      load.saving_with(load.uses, active),
      fmt::format("Its {} make {:.2f} waves, so an average SM is idle for {} of its time.",
                  format_count(c.blocks, "block"), load.waves, format_percent(1 - active))};
}

std::optional<Fault> low_occupancy(const KernelUtilisation& load) {
  const Counters& c = load.counters;
  // Tensor cores are fed by a few large warps, by design.
  const double most = load.is_counted ? 0.5 : 0.25;
  if (load.uses_tensor_cores || !(c.occupancy_ceiling <= most && load.waves >= 0.9) ||
      load.uses.most() > kBusyUnit)
    return {};
  const double occupancy = known_or(c.occupancy, c.occupancy_ceiling);
  return Fault{expected(load, load.uses, occupancy / kEnoughOccupancy),
               fmt::format("Occupancy is only {}, limited by {}, which is too low to hide latency.",
                           format_percent(c.occupancy_ceiling), load.occupancy_limit())};
}

}  // namespace ridgeline
