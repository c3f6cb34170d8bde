#include "tune/applicable.h"

#include <fmt/core.h>

#include <array>

#include "base/lists.h"
#include "base/text.h"
#include "fixes/fix.h"
#include "ridgeline/error.h"

namespace ridgeline {

std::vector<const Fix*> applicable_fixes() {
  std::vector<const Fix*> found;
  std::ranges::copy_if(all_fixes(), std::back_inserter(found),
                       [](const Fix* fix) { return fix->applier.has_value(); });
  std::ranges::stable_sort(found, std::greater(),
                           [](const Fix* fix) { return fix->applier->risk; });
  return found;
}

std::string_view id_of(std::string_view choice) { return choice.substr(0, choice.find('=')); }

std::vector<std::string> applicable_choices(std::span<const std::string> lists) {
  std::vector<std::string> ids;
  for (const Fix* fix : applicable_fixes()) ids.emplace_back(fix->id);
  std::vector<std::string> choices;
  for (const auto& [fix, amount] : choose_fixes(lists)) {
    if (!fix->applier) {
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
