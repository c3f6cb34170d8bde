#include "job/transformer/keys.h"

#include <charconv>

#include "base/io/json_cursor.h"

namespace ridgeline {
namespace {

template <typename Read>
bool walk(std::string_view json, Read read) {
  const std::string padded = std::string(json) + std::string(scan::kPadding, '\0');
  JsonCursor cursor({padded.data(), json.size()});
  read(cursor);
  return cursor.good();
}

}  // namespace

ConfigKeys::ConfigKeys(std::string_view json) {
  is_json_ = walk(json, [&](JsonCursor& cursor) {
    cursor.members([&](std::string_view key) {
      if (const std::string_view value = cursor.value(); value != "null")
        values_[std::string(key)] = value;
    });
  });
}

void ConfigKeys::lift(std::string_view key) {
  const ConfigKeys inner = object({key});
  for (const auto& [name, value] : inner.values_) {
    if (!value.empty()) values_[name] = value;
  }
}

void ConfigKeys::change(const ConfigChanges& changes) {
  for (const auto& [name, value] : changes) {
    values_[name] = value;
    if (value == "null") values_.erase(name);
  }
}

std::string_view ConfigKeys::text(Words keys) const {
  std::string_view first;
  for (const std::string_view key : keys) {
    const auto found = values_.find(key);
    if (found == values_.end()) continue;
    read_.emplace(key);
    if (first.empty()) first = found->second;
  }
  return first;
}

std::vector<std::string> ConfigKeys::unread() const {
  std::vector<std::string> names;
  for (const auto& [name, value] : values_) {
    if (!read_.contains(name)) names.push_back(name);
  }
  return names;
}

std::optional<double> ConfigKeys::size(Words keys) const {
  constexpr double kLargest = 1e9;
  if (!has(keys)) return std::nullopt;
  for (const std::string_view key : keys) {
    const std::string_view value = text({key});
    double number = 0;
    std::from_chars(value.begin(), value.end(), number);
    if (number >= 1 && number <= kLargest) return number;
  }
  return std::nullopt;
}

std::vector<std::string> ConfigKeys::list(Words keys) const {
  std::vector<std::string> items;
  walk(text(keys),
       [&](JsonCursor& cursor) { cursor.items([&] { items.emplace_back(cursor.value()); }); });
  return items;
}

}  // namespace ridgeline
