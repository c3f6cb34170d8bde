#include <fmt/core.h>

#include "base/units.h"
#include "report/kernel_rules/rules.h"

namespace ridgeline {
namespace {

constexpr double kSectorBytes = 32;

/// HBM's use if no more than these bytes crossed it.
double hbm_use_for(const KernelUtilisation& load, double bytes) {
  return load.uses.hbm * std::min(known_or(bytes / load.hbm_bytes, 1), 1.0);
}

}  // namespace

std::optional<Fault> atomics(const KernelUtilisation& load) {
  const Counters& c = load.counters;
  const double requests = c.reductions + c.atomics;
  if (!(requests > 0.01 * c.instructions) || c.atomic_peak_use < 0.15) return {};
  const double saving = load.saving_with({.hbm = load.uses.hbm, .issue = 1.5 * load.uses.issue},
                                         1 - 4 * c.atomic_peak_use);
  if (saving < 0.3) return {};  // some must remain, however it is written
  return Fault{saving, fmt::format("One in {} of its instructions is a global atomic, and they "
                                   "queue for the same addresses.",
                                   format_count(c.instructions / requests))};
}

std::optional<Fault> spills(const KernelUtilisation& load) {
  const Counters& c = load.counters;
  const double part = known_or(c.local_loads + c.local_stores, c.spill_requests) / c.instructions;
  if (!(part > 0.03)) return {};
  const double hbm = hbm_use_for(load, kSectorBytes * (c.load_sectors + c.store_sectors));
  return Fault{
      load.saving_with({.hbm = hbm, .issue = load.uses.issue * (1 - part)}, 1 - 4 * part),
      fmt::format(
          "{} of its instructions move registers, or an indexed array, to and from local memory.",
          format_percent(part))};
}

std::optional<Fault> uncoalesced(const KernelUtilisation& load) {
  const Counters& c = load.counters;
  const double sectors = known_or(c.global_sectors, c.load_sectors + c.store_sectors);
  const double useful =
      known_or(sectors - c.excess_sectors,
               (c.load_sectors * c.load_bytes_used + c.store_sectors * c.store_bytes_used) /
                   kSectorBytes) /
      sectors;
  if (!(useful < 0.62 && useful > 0)) return {};
  const KernelUtilisation::Uses& now = load.uses;
  // A few scattered loads do not slow a kernel that is busy with something else.
  const double share_of_time = 1.3 * std::max({now.hbm, now.l2, now.l1});
  return Fault{
      load.saving_with({hbm_use_for(load, kSectorBytes * sectors * useful), now.l2 * useful,
                        now.l1 * useful, now.issue, known_or(c.tensor_use, 0)},
                       std::max(useful * 0.3, 1 - 1.2 * share_of_time)),
      fmt::format("Neighbouring threads touch distant addresses, so it moves {:.1f} times the "
                  "sectors that it needs.",
                  1 / useful)};
}

std::optional<Fault> bank_conflicts(const KernelUtilisation& load) {
  const Counters& c = load.counters;
  const double excess = c.excess_wavefronts / c.shared_wavefronts;
  if (!(excess > 0.3 && excess < 1)) return {};
  const double wasted = known_or(c.excess_wavefronts / (c.cycles * c.sms), load.uses.l1 * excess);
  const KernelUtilisation::Uses& now = load.uses;
  return Fault{
      load.saving_with({now.hbm, now.l2, now.l1 - wasted, now.issue, known_or(c.tensor_use, 0)},
                       1 - 1.05 * wasted),
      fmt::format("Bank conflicts in shared memory make each access take {:.1f} wavefronts.",
                  1 / (1 - excess))};
}

std::optional<Fault> no_reuse(const KernelUtilisation& load) {
  const Counters& c = load.counters;
  const double rereads = kSectorBytes * c.load_sectors / c.hbm_read_bytes;
  const bool is_tiled = c.shared_loads > c.global_loads;
  const KernelUtilisation::Uses& now = load.uses;
  if (!(rereads > 6 && c.global_loads > 0.1 * c.instructions) || is_tiled ||
      std::max(now.l1, now.l2) < 0.5)
    return {};
  // Shared memory is read through the same pipe as L1, only with no tags to look up.
  return Fault{
      load.saving_with({now.hbm, now.l2 / 8, 0.73 * now.l1, now.issue}, 0.2),
      fmt::format(
          "It loads each byte {} times from global memory, and keeps none in shared memory.",
          format_count(std::min(rereads, 1e6)))};
}

}  // namespace ridgeline
