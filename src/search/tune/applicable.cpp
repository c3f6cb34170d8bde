#include "search/tune/applicable.h"

#include <fmt/core.h>

#include <array>

#include "base/io/files.h"
#include "base/io/json_cursor.h"
#include "base/lists.h"
#include "base/text.h"
#include "predict/fixes/fix.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

std::vector<std::string> choices_in_file(const std::string& path) {
  std::string text = read_text(path);
  const size_t size = text.size();
  text.append(scan::kPadding, '\0');
  std::optional<std::vector<std::string>> choices;
  JsonCursor json({text.data(), size});
  json.members([&](std::string_view key) {
    if (key != "apply") return static_cast<void>(json.value());
    choices.emplace();
    json.items([&] { choices->push_back(unescape(json.value()).text); });
  });
  if (!json.good() || !choices) {
    throw Error(path +
                ": it is not a result of `ridgeline tune`. Give the tune.json in its "
                "output folder.");
  }
  return *choices;
}

}  // namespace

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
  std::vector<std::string> named;
  for (const std::string& list : lists) {
    if (list.ends_with(".json")) {
      append(named, choices_in_file(list));
    } else {
      for (const std::string_view word : split(list, ',')) named.emplace_back(trimmed(word));
    }
  }
  std::vector<std::string> choices;
  if (std::erase(named, kAuto) > 0) choices.emplace_back(kAuto);
  for (const auto& [fix, amount] : choose_fixes(named)) {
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
