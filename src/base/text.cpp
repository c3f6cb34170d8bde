#include "base/text.h"

#include <fmt/core.h>

#include <cctype>
#include <numeric>

#include "base/controls.h"

namespace ridgeline {
namespace {

/// The length of the well-formed character at the front of `text`, or 0.
size_t utf8_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  if (text.size() < length) return 0;
  char32_t code = lead & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    const auto next = static_cast<unsigned char>(text[i]);
    if ((next & 0xC0) != 0x80) return 0;
    code = code << 6 | (next & 0x3FU);
  }
  const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  return overlong || surrogate || code > 0x10FFFF ? 0 : length;
}

/// The inside of a shell's $'...', if the word has bytes that a terminal would not show as they
/// are.
std::optional<std::string> with_escapes(std::string_view word) {
  std::string escaped;
  bool needs_escapes = false;
  while (!word.empty()) {
    const size_t length = utf8_length(word);
    const std::string_view character = word.substr(0, std::max<size_t>(length, 1));
    word.remove_prefix(character.size());
    if (length > 0 && !leading_control(character)) {
      escaped += character == "'" || character == "\\" ? "\\" : "";
      escaped += character;
      continue;
    }
    needs_escapes = true;
    for (const char c : character)
      escaped += c == '\n'   ? "\\n"
                 : c == '\t' ? "\\t"
                             : fmt::format("\\{:03o}", static_cast<unsigned char>(c));
  }
  return needs_escapes ? std::optional(escaped) : std::nullopt;
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end = text.find(separator); end != std::string_view::npos;
       end = text.find(separator)) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  parts.push_back(text);
  return parts;
}

std::string join(std::span<const std::string> parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) {
    if (&part != parts.data()) text += separator;
    text += part;
  }
  return text;
}

std::string shell_quoted(std::string_view word) {
  const auto is_plain = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || contains("_-+=/.,:@%", {&c, 1});
  };
  if (!word.empty() && std::all_of(word.begin(), word.end(), is_plain)) return std::string(word);
  if (const std::optional<std::string> escaped = with_escapes(word)) return "$'" + *escaped + "'";
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return quoted + "'";
}

void append_utf8(std::string& out, char32_t code_point) {
  if (code_point < 0x80) {
    out += static_cast<char>(code_point);
    return;
  }
  const int trailing = code_point < 0x800 ? 1 : code_point < 0x10000 ? 2 : 3;
  out += static_cast<char>((0xFF80U >> trailing) | (code_point >> (6 * trailing)));
  for (int i = trailing - 1; i >= 0; --i) {
    out += static_cast<char>(0x80U | ((code_point >> (6 * i)) & 0x3FU));
  }
}

bool repair_utf8(std::string& text) {
  std::string repaired;
  bool damaged = false;
  for (std::string_view rest = text; !rest.empty();) {
    const size_t length = utf8_length(rest);
    repaired += length == 0 ? "\uFFFD" : rest.substr(0, length);
    damaged |= length == 0;
    rest.remove_prefix(std::max<size_t>(length, 1));
  }
  if (damaged) text = std::move(repaired);
  return damaged;
}

std::string did_you_mean(std::string_view typed, std::span<const std::string> candidates) {
  const std::string word = lower_case(typed);
  size_t nearest = 2 + word.size() / 4;
  std::string hint;
  for (const std::string& candidate : candidates) {
    const std::string lower = lower_case(candidate);
    const bool is_part = word.size() > 2 && contains(lower, word);
    const size_t distance = is_part ? 1 : edit_distance(word, lower);
    if (distance >= nearest) continue;
    nearest = distance;
    hint = " Did you mean '" + candidate + "'?";
  }
  return hint;
}

}  // namespace ridgeline
