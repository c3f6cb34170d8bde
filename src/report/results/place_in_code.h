#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace ridgeline {

/// Lists `file` and `line`, from the first line of code that a place names, as in
/// "Net, called at train.py(7): main" or "aten::item in train.py(9)".
template <typename List>
void list_file_and_line(List& field, std::string_view place) {
  std::optional<std::string> file;
  std::optional<uint32_t> line;
  for (size_t open = place.find('('); !file && open != std::string_view::npos;
       open = place.find('(', open + 1)) {
    uint32_t number = 0;
    const char* end = place.data() + place.size();
    const char* close = std::from_chars(place.data() + open + 1, end, number).ptr;
    const std::string_view rest(close, end);
    if (number == 0 || !(rest == ")" || rest.starts_with("):") || rest.starts_with("),"))) continue;
    const std::string_view before = place.substr(0, open);
    const size_t lead = std::min(before.find(" at "), before.find(" in "));
    file = before.substr(lead == std::string_view::npos ? 0 : lead + 4);
    line = number;
  }
  field("file", file, "of that place");
  field("line", line);
}

}  // namespace ridgeline
