#include "report/kernel_rules/findings.h"

#include <array>

#include "base/lists.h"
#include "base/text.h"
#include "machine/cost/constants.h"
#include "report/kernel_rules/rules.h"

namespace ridgeline {
namespace {

constexpr double kMinSaving = 0.12;

struct Rule {
  std::string_view id;
  std::optional<Fault> (*test)(const KernelUtilisation&);
  std::string_view symptom_of;  // the ids of earlier rules, or * for any
  std::string_view recipe;
  std::string_view how;
};

/// Causes come before their symptoms.
constexpr auto kRules = std::to_array<Rule>({
    {"block-size", block_size, "", "block-size", "Use 128 to 256 threads, a multiple of 32."},
    {"atomics", atomics, "", "privatisation", "Reduce within each block first."},
    {"spills", spills, "", "spills", "Allow it more registers, or index arrays only by constants."},
    {"tail", tail, "atomics block-size", "tail",
     "Size the grid in whole waves, or use smaller blocks."},
    {"small-grid", small_grid, "tail block-size", "small-grid",
     "Split the work among more blocks."},
    {"uncoalesced", uncoalesced, "block-size atomics", "coalescing",
     "Let threadIdx.x run along the innermost dimension."},
    {"bank-conflicts", bank_conflicts, "block-size", "bank-conflicts",
     "Pad each row of the tile by one element, or swizzle it."},
    {"fp64", fp64, "", "fp64", "Unless that is meant, write 1.0f and expf for 1.0 and exp."},
    {"no-tensor-cores", half_without_tensor_cores, "small-grid spills block-size", "tensor-cores",
     "Use cuBLAS, CUTLASS or mma instructions."},
    {"no-reuse", no_reuse, "small-grid spills uncoalesced no-tensor-cores", "tiling",
     "Load tiles into shared memory once."},
    {"divergence", divergence, "block-size atomics small-grid", "divergence",
     "Give each warp items that take the same branch."},
    {"low-occupancy", low_occupancy, "block-size atomics spills small-grid tail no-tensor-cores",
     "occupancy", "Use less of that for each block, unless it then spills."},
    {"no-tensor-cores", fp32_without_tensor_cores, "*", "tensor-cores",
     "If tf32 or bf16 is precise enough, use mma instructions."},
});

}  // namespace

std::vector<Finding> find_faults(const Counters& counters) {
  const KernelUtilisation load(counters);
  const double uncertainty = load.is_counted ? kFindingUncertainty : kUncountedFindingUncertainty;
  std::vector<Finding> findings;
  for (const Rule& rule : kRules) {
    if (any_in(findings, [&](const Finding& cause) {
          return rule.symptom_of == "*" || contains(rule.symptom_of, cause.id);
        }))
      continue;
    const std::optional<Fault> fault = rule.test(load);
    if (!fault || !(fault->saving >= kMinSaving)) continue;
    findings.push_back(
        {std::string(rule.id),
         fault->saving,
         {std::max(0.0, fault->saving - uncertainty), std::min(0.99, fault->saving + uncertainty)},
         std::nullopt,
         fault->evidence,
         std::string(rule.how),
         std::string(rule.recipe)});
  }
  std::stable_sort(findings.begin(), findings.end(),
                   [](auto& a, auto& b) { return a.saving_fraction > b.saving_fraction; });
  return findings;
}

}  // namespace ridgeline
