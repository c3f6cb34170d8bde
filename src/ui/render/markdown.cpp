#include "ui/render/markdown.h"

#include <fmt/core.h>

#include "base/text.h"
#include "ui/render/screen.h"

namespace ridgeline {

// Numeric entities are text wherever they stand. An unseen space stops mentions and links.
std::string markdown_text(std::string_view text) {
  std::string escaped;
  for (const char c : defused(text)) {
    const bool is_markup = contains("\\`*_[]<>&|~!$#@\"", {&c, 1});
    escaped += is_markup ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
    if (c == '@' || c == '#' || escaped.ends_with(":/") || escaped.ends_with("www"))
      escaped += "&#8203;";
  }
  return escaped;
}

// A code span reads well as plain text too, but a backtick or a table's bar would end it.
std::string markdown_name(std::string_view name) {
  return name.empty() || contains_any(name, {"`", "|"}) ? markdown_text(name)
                                                        : "`" + defused(name) + "`";
}

}  // namespace ridgeline
