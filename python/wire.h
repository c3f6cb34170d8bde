#pragma once

// Values as they cross to and from ridgeline/_core.py. Each is a letter for its kind, a count of
// bytes, a colon and those bytes. A list holds its items end to end, and a map is a list of pairs:
//
//     ["amp", 2.5, None]  <->  l15:s3:ampf3:2.5n0:

#include <fmt/core.h>

#include <charconv>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace ridgeline::wire {

enum class Kind : char {
  kNone = 'n',
  kFlag = 'b',
  kInteger = 'i',
  kReal = 'f',
  kText = 's',
  kList = 'l',
};

struct Value {
  Kind kind;
  std::string_view bytes;
};

/// A value is not of the kind that its place takes.
struct Mismatch : std::invalid_argument {
  Mismatch() : std::invalid_argument("an argument is of the wrong type") {}
};

template <typename Number>
Number parse(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || end != text.data() + text.size()) throw Mismatch();
  return number;
}

/// The values that lie end to end in `bytes`.
inline std::vector<Value> split(std::string_view bytes) {
  std::vector<Value> values;
  while (!bytes.empty()) {
    const size_t colon = bytes.find(':');
    const auto size = parse<size_t>(bytes.substr(1, colon - 1));
    values.push_back({Kind{bytes.front()}, bytes.substr(colon + 1, size)});
    bytes = bytes.substr(colon + 1 + size);
  }
  return values;
}

inline std::string_view bytes_of(Value value, Kind kind) {
  if (value.kind != kind) throw Mismatch();
  return value.bytes;
}

inline void read(Value value, Value& into) { into = value; }
inline void read(Value value, std::string& into) { into = bytes_of(value, Kind::kText); }
inline void read(Value value, bool& into) { into = bytes_of(value, Kind::kFlag) == "1"; }
inline void read(Value value, int& into) { into = parse<int>(bytes_of(value, Kind::kInteger)); }
inline void read(Value value, double& into) {
  into = parse<double>(value.kind == Kind::kInteger ? value.bytes : bytes_of(value, Kind::kReal));
}

template <typename Item>
void read(Value value, std::optional<Item>& into) {
  if (value.kind != Kind::kNone) read(value, into.emplace());
}

/// A lone item stands for a list of one.
template <typename Item>
void read(Value value, std::vector<Item>& into) {
  for (const Value item : value.kind == Kind::kList ? split(value.bytes) : std::vector{value})
    read(item, into.emplace_back());
}

template <typename Item, typename Order>
void read(Value value, std::map<std::string, Item, Order>& into) {
  for (const Value pair : split(bytes_of(value, Kind::kList))) {
    const std::vector<Value> parts = split(bytes_of(pair, Kind::kList));
    read(parts.at(1), into[std::string(bytes_of(parts.at(0), Kind::kText))]);
  }
}

inline std::string write(Kind kind, std::string_view bytes) {
  return fmt::format("{}{}:{}", static_cast<char>(kind), bytes.size(), bytes);
}

inline std::string write(std::string_view text) { return write(Kind::kText, text); }

inline std::string write(const std::vector<std::string>& texts) {
  std::string items;
  for (const std::string& text : texts) items += write(text);
  return write(Kind::kList, items);
}

template <typename... Items>
std::string write(const std::tuple<Items...>& items) {
  const auto join = [](const Items&... item) { return (std::string() + ... + write(item)); };
  return write(Kind::kList, std::apply(join, items));
}

}  // namespace ridgeline::wire
