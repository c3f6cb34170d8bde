#include "machine/hardware/toml_table.h"

#include <fmt/core.h>

#include <sstream>
#include <toml.hpp>

#include "base/io/byte_source.h"
#include "base/text.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

constexpr size_t kLargestFileBytes = 32 << 10;
constexpr std::ptrdiff_t kMaxBrackets = 100;  // toml11 recurses for each

// `line_of` gives the number and the text of the line at fault.
#if TOML11_VERSION_MAJOR >= 4
using ParseError = toml::syntax_error;
std::pair<size_t, std::string> line_of(const ParseError& error) {
  const toml::source_location& place = error.errors().at(0).locations().at(0).first;
  return {place.first_line_number(), place.num_lines() > 0 ? place.first_line() : ""};
}
#else
using ParseError = toml::exception;
std::pair<size_t, std::string> line_of(const ParseError& error) {
  return {error.location().line(), error.location().line_str()};
}
#endif

}  // namespace

TomlTable parse_toml_table(std::string_view text, const std::string& source) {
  const auto opens = [](char c) { return c == '[' || c == '{'; };
  if (text.size() > kLargestFileBytes ||
      std::count_if(text.begin(), text.end(), opens) > kMaxBrackets) {
    throw Error(fmt::format("{}: it is too large. Give a short list of key = value.", source));
  }
  std::string valid(text);
  repair_utf8(valid);  // or toml11 3 reads past its buffer, in a literal string
  std::istringstream stream(valid);
  toml::value document;
  try {
    document = toml::parse(stream, source);
  } catch (const ParseError& error) {
    const auto [number, line] = line_of(error);
    throw Error(
        fmt::format("{}: line {} is not valid TOML: {}. Write each key once, as key = 1234.5 or "
                    "key = \"text\", "
                    "with straight quotes and no commas.",
                    source, number, trimmed(line)));
  }
  TomlTable table;
  for (const auto& [key, value] : document.as_table()) {
    if (key == "measured" && value.is_table()) continue;  // the probe's readings, kept for people
    if (value.is_integer()) {
      table[key] = static_cast<double>(value.as_integer());
    } else if (value.is_floating()) {
      table[key] = value.as_floating();
    } else if (value.is_string()) {
      table[key] = toml::get<std::string>(value);
    } else {
      throw Error(fmt::format("{}: '{}' must be a number or a string.", source, key));
    }
  }
  return table;
}

TomlTable read_toml_table(const std::string& path) {
  std::string text;
  try {
    text = ByteSource(path).peek(kLargestFileBytes + 1);
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", path, error.what()));
  }
  return parse_toml_table(text, path);
}

}  // namespace ridgeline
