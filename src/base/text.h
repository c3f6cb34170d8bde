#pragma once

#include <algorithm>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ridgeline {

using Words = std::initializer_list<std::string_view>;

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}
inline bool contains_any(std::string_view text, Words parts) {
  return std::any_of(parts.begin(), parts.end(), [&](auto part) { return contains(text, part); });
}
inline bool is_one_of(std::string_view text, Words words) {
  return std::find(words.begin(), words.end(), text) != words.end();
}
inline std::string_view without_prefix(std::string_view text, std::string_view prefix) {
  return text.starts_with(prefix) ? text.substr(prefix.size()) : text;
}
inline std::string file_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }
inline bool is_digit(char c) { return c >= '0' && c <= '9'; }

std::string lower_case(std::string_view text);
std::string_view trimmed(std::string_view text);
std::vector<std::string_view> split(std::string_view text, char separator);
std::string join(std::span<const std::string> parts, std::string_view separator);

/// As one word of a POSIX shell.
std::string shell_quoted(std::string_view word);

void append_utf8(std::string& out, char32_t code_point);
/// Replaces each byte that is not part of a UTF-8 character by U+FFFD. True if there was any.
bool repair_utf8(std::string& text);

/// " Did you mean 'x'?" for the candidate nearest to a mistyped word, or "" if none is near.
std::string did_you_mean(std::string_view typed, std::span<const std::string> candidates);

}  // namespace ridgeline
