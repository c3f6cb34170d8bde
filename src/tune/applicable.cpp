#include "tune/applicable.h"

#include <fmt/core.h>

#include <array>

#include "base/lists.h"
#include "base/text.h"
#include "changes/fix.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

constexpr auto kApplicable = std::to_array<Applicable>({
    {"cuda-graphs", "captur|cuda-graphs"},
    {"bf16", "bfloat16"},
    {"amp", "bfloat16|autocast"},
    {"compile", "dynamo|inductor|triton|aot_autograd"},
    {"channels-last", "view size is not compatible|contiguous"},
    {"workers", "dataloader worker|forked subprocess|shared memory"},
    {"fused-attention", "scaled_dot_product|sdpa"},
    {"fused-optimizer", "fused|same dtype, device, and layout"},
    {"checkpointing", "checkpoint"},
    {"prefetch", ""},
    {"pinned", "pin memory|pin_memory|cannot pin"},
    {"memory-pool", ""},
    {"tf32", ""},
});

}  // namespace

std::span<const Applicable> applicable_fixes() { return kApplicable; }

std::string_view id_of(std::string_view choice) { return choice.substr(0, choice.find('=')); }

bool changes_numerics(std::string_view choice) {
  return any_in(all_fixes(),
                [&](const Fix& fix) { return fix.id == id_of(choice) && fix.changes_numerics; });
}

std::vector<std::string> applicable_choices(std::span<const std::string> lists) {
  std::vector<std::string> ids;
  for (const Applicable& fix : kApplicable) ids.emplace_back(fix.id);
  std::vector<std::string> choices;
  for (const auto& [fix, amount] : choose_fixes(lists)) {
    if (std::find(ids.begin(), ids.end(), fix->id) == ids.end()) {
      throw Error(
          fmt::format("{} needs a change to the script, which `ridgeline whatif --apply {}` shows. "
                      "These can be applied from outside: {}.",
                      fix->id, fix->id, join(ids, ", ")));
    }
    choices.push_back(std::string(fix->id) + (amount > 0 ? fmt::format("={:.0f}", amount) : ""));
  }
  return choices;
}

}  // namespace ridgeline
