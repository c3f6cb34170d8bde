#include "search/tune/applicable.h"

#include <fmt/core.h>

#include "base/io/files.h"
#include "base/io/json_cursor.h"
#include "base/lists.h"
#include "base/text.h"
#include "ridgeline/error.h"
#include "search/tune/fix_set.h"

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

std::vector<std::string> applicable_choices(std::span<const std::string> lists) {
  std::vector<std::string> named;
  for (const std::string& list : lists) {
    if (list.ends_with(".json")) {
      append(named, choices_in_file(list));
    } else {
      for (const std::string_view word : split(list, ',')) named.emplace_back(trimmed(word));
    }
  }
  const bool has_auto = std::erase(named, kAuto) > 0;
  const std::vector<FixChoice> choices = choose_fixes(named);
  for (const FixChoice& choice : choices) {
    if (choice.fix->has_applier()) continue;
    std::vector<std::string> ids;
    for (const Fix* fix : FixSet::applicable().fixes()) ids.emplace_back(fix->id);
    throw Error(
        fmt::format("{0} needs a change to the script, which `ridgeline whatif --apply {0}` shows. "
                    "These can be applied from outside: {1}.",
                    choice.fix->id, join(ids, ", ")));
  }
  std::vector<std::string> words = words_for(choices);
  if (has_auto) words.emplace(words.begin(), kAuto);
  return words;
}

}  // namespace ridgeline
