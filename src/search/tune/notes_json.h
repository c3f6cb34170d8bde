#pragma once

// Reads the small JSON objects that our own Python writes.

#include <cstdlib>
#include <string>
#include <vector>

#include "base/io/files.h"
#include "base/io/json_cursor.h"

namespace ridgeline {

/// Python writes NaN and Infinity bare, which strtod reads.
inline double read_number(JsonCursor& json) {
  return std::strtod(std::string(json.value()).c_str(), nullptr);
}
inline std::string read_string(JsonCursor& json) { return unescape(json.value()).text; }

template <typename Read>
auto read_list(JsonCursor& json, Read read) {
  std::vector<decltype(read(json))> items;
  json.items([&] { items.push_back(read(json)); });
  return items;
}

/// Calls `read(key, cursor)` for each member. False if the object is not whole.
template <typename Read>
bool read_members(std::string text, Read read) {
  const size_t size = text.size();
  text.append(scan::kPadding, '\0');
  JsonCursor json({text.data(), size});
  json.members([&](std::string_view key) { read(key, json); });
  return json.good();
}

}  // namespace ridgeline
