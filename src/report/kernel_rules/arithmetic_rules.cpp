#include <fmt/core.h>

#include "base/units.h"
#include "report/kernel_rules/rules.h"

namespace ridgeline {
namespace {

/// Matmuls reuse what they load, and load often. A long chain of arithmetic does neither.
std::optional<Fault> without_tensor_cores(const KernelUtilisation& load, const char* type,
                                          double least) {
  const Counters& c = load.counters;
  const bool is_matmul =
      load.flop > 30 * load.hbm_bytes && c.shared_loads + c.global_loads > 0.03 * c.instructions;
  if (!is_matmul || !(c.tensor_use >= 0) || load.uses_tensor_cores) return {};
  return Fault{load.saving_with({.hbm = load.uses.hbm}, least),
               fmt::format("It looks like a matmul in {} that does not use tensor cores.", type)};
}

}  // namespace

std::optional<Fault> fp64(const KernelUtilisation& load) {
  const Counters& c = load.counters;
  const double conversions = known_or(c.conversion_use_while_active * load.active, 0);
  const bool converts = conversions > c.fp64_use && c.fp64_use > 0.04;
  if (!(c.fp64_use > 0.35 || (converts && conversions > 0.35))) return {};
  // Conversions go, and fp64's library functions are about twice as long as fp32's.
  const double issue = load.uses.issue * (converts ? 0.45 : 0.6);
  return Fault{load.saving_with({load.uses.hbm, 0, load.uses.l1 / 2, issue},
                                1 - 1.3 * std::max(c.fp64_use, converts ? conversions : 0)),
               converts ? fmt::format("It converts to fp64 and back for {} of its time.",
                                      format_percent(conversions))
                        : fmt::format("The fp64 units are busy for {} of its time.",
                                      format_percent(c.fp64_use))};
}

std::optional<Fault> divergence(const KernelUtilisation& load) {
  const Counters& c = load.counters;
  const double threads = std::fmin(c.active_threads, c.working_threads);
  if (!(threads < 22)) return {};
  const KernelUtilisation::Uses& now = load.uses;
  const double part = threads / 32;
  return Fault{load.saving_with({now.hbm, now.l2, now.l1 * part, now.issue * part, now.pipe * part},
                                std::max(part, 1 - 2 * now.pipe)),
               fmt::format("Only {:.0f} of a warp's 32 threads are active on average.", threads)};
}

std::optional<Fault> half_without_tensor_cores(const KernelUtilisation& load) {
  const Counters& c = load.counters;
  const bool is_half =
      c.hfma_rate > 0.3 * c.ffma_rate || c.fp16_use_while_active > 0.2 * c.issue_use_while_active;
  return is_half ? without_tensor_cores(load, "half precision", 0.2) : std::nullopt;
}

std::optional<Fault> fp32_without_tensor_cores(const KernelUtilisation& load) {
  return load.counters.ffma_rate > load.counters.dfma_rate
             ? without_tensor_cores(load, "fp32", 0.35)
             : std::nullopt;
}

}  // namespace ridgeline
