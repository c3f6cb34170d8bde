#pragma once

#include <string>

#include "base/io/files.h"
#include "base/io/json_cursor.h"
#include "base/text.h"
#include "decode/reader.h"
#include "decode/timeline_builder.h"

namespace ridgeline {

/// A JSON file that is held whole, for formats whose parts refer to later ones.
class JsonFile {
 public:
  explicit JsonFile(const ReaderInput& input)
      : text_(read_whole(input.source, memory_limit_bytes(input.settings))) {
    text_.append(scan::kPadding, '\0');
  }

  JsonCursor cursor() const { return JsonCursor({text_.data(), text_.size() - scan::kPadding}); }

 private:
  std::string text_;
};

// These take the text of a whole value from such a file, or "".

template <typename Visit>
void for_each_member(std::string_view object, Visit visit) {
  if (!object.starts_with('{') || !object.ends_with('}')) return;
  JsonCursor json(object);
  json.members([&](std::string_view key) { visit(key, json.value()); });
}

template <typename Visit>
void for_each_item(std::string_view array, Visit visit) {
  if (!array.starts_with('[') || !array.ends_with(']')) return;
  JsonCursor json(array);
  json.items([&] { visit(json.value()); });
}

/// Follows keys into nested objects. "" if there is no such member.
inline std::string_view member_of(std::string_view object, Words path) {
  for (const std::string_view wanted : path) {
    std::string_view found;
    for_each_member(object, [&](std::string_view key, std::string_view value) {
      if (key == wanted) found = value;
    });
    object = found;
  }
  return object;
}

/// One that no timeline admits, if either is missing or their sum is too large.
inline Span span_from(std::optional<int64_t> start_ns, std::optional<int64_t> duration_ns) {
  int64_t end_ns = 0;
  if (!start_ns || !duration_ns || __builtin_add_overflow(*start_ns, *duration_ns, &end_ns))
    return {0, -1};
  return {*start_ns, end_ns};
}

}  // namespace ridgeline
