#include <fmt/core.h>

#include <map>

#include "base/lists.h"
#include "base/units.h"
#include "report/kernel_rules/findings.h"
#include "report/kernel_rules/utilisation.h"

namespace ridgeline {
namespace {

constexpr double kBound = 0.6;  // below this no unit is the limit, and so latency is
constexpr double kAtRoof = 0.8;
constexpr double kTooShortNs = 6000;
constexpr size_t kMaxStalls = 3;

std::optional<double> known(double value) {
  return std::isfinite(value) ? std::optional(value) : std::nullopt;
}

std::string plain_reason(const std::string& reason) {
  static const std::map<std::string, std::string> words{{"long_scoreboard", "global memory"},
                                                        {"short_scoreboard", "shared memory"},
                                                        {"lg_throttle", "the load queue"},
                                                        {"mio_throttle", "the shared-memory queue"},
                                                        {"math_pipe_throttle", "a busy math pipe"},
                                                        {"wait", "the previous instruction"},
                                                        {"not_selected", "their turn"},
                                                        {"barrier", "barriers"},
                                                        {"drain", "stores at exit"},
                                                        {"no_instruction", "instruction fetch"},
                                                        {"imc_miss", "constants"},
                                                        {"gmma", "tensor cores"},
                                                        {"branch_resolving", "branches"},
                                                        {"membar", "fences"}};
  return words.contains(reason) ? words.at(reason) : reason;
}

std::vector<Stall> top_stalls(const Counters& counters) {
  const double total =
      std::fmax(counters.cycles_per_instruction,
                sum_over(counters.stalls, [](auto& stall) { return stall.second; }));
  std::vector<Stall> stalls;
  for (const auto& [reason, cycles] : counters.stalls) {
    if (reason != "selected" && cycles > 0.1 * total)
      stalls.push_back({plain_reason(reason), cycles / total});
  }
  std::stable_sort(stalls.begin(), stalls.end(),
                   [](auto& a, auto& b) { return a.fraction > b.fraction; });
  stalls.resize(std::min(stalls.size(), kMaxStalls));
  return stalls;
}

void judge_limit(const KernelUtilisation& load, bool has_faults, KernelInside& inside) {
  const KernelUtilisation::Uses& uses = load.uses;
  // The SM's figure counts its load and store unit, and L2 is busy whenever HBM is.
  const bool is_l1 = uses.l1 >= uses.most() - 0.02;
  const auto [limit, unit, use] =
      uses.hbm >= uses.most() - 0.1 ? std::tuple("hbm", "HBM bandwidth", uses.hbm)
      : uses.l2 == uses.most()      ? std::tuple("l2", "L2 bandwidth", uses.l2)
      : is_l1                       ? std::tuple("l1", "L1 and shared memory", uses.l1)
              : std::tuple("compute", load.uses_tensor_cores ? "the tensor cores" : "arithmetic",
                           uses.most());
  inside.limit = uses.most() < kBound ? "latency" : limit;
  inside.is_done = use >= kAtRoof && !has_faults;
  inside.summary =
      load.counters.time_ns < kTooShortNs
          ? "It ends before it fills the GPU. Fuse it with its neighbours."
      : uses.most() < kBound
          ? fmt::format("Latency-bound: no unit is over {} busy.", format_percent(uses.most()))
          : fmt::format(
                "Bound by {}, at {} of peak.{}", unit, format_percent(use),
                inside.is_done
                    ? " It is near the hardware's limit, so only less work would make it faster."
                    : "");
}

}  // namespace

KernelInside look_inside(const Counters& counters, bool has_faults) {
  const KernelUtilisation load(counters);
  KernelInside inside{.occupancy_fraction = known(counters.occupancy_ceiling),
                      .occupancy_limit = load.occupancy_limit()};
  if (!load.is_counted) return inside;
  judge_limit(load, has_faults, inside);
  inside.compute_fraction = counters.sm_use;
  const double flop = load.uses_tensor_cores ? kNotCounted : load.flop;
  inside.tflop_s = known(flop / counters.time_ns / 1e3);
  const auto level = [&](const char* name, double use, double hits, double bytes) {
    inside.levels.push_back(
        {name, known(use), known(hits), known(bytes / counters.time_ns), known(flop / bytes)});
  };
  level("L1", counters.l1_use_while_active * load.active, counters.l1_hit_rate,
        32 * (counters.load_sectors + counters.store_sectors +
              known_or(counters.local_load_sectors + counters.local_store_sectors, 0)));
  level("L2", counters.l2_use, counters.l2_hit_rate, 32 * counters.l2_sectors);
  level("HBM", counters.hbm_use, kNotCounted, load.hbm_bytes);
  inside.stalls = top_stalls(counters);
  return inside;
}

}  // namespace ridgeline
