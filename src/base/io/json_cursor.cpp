#include "base/io/json_cursor.h"

#include <fmt/core.h>

#include <charconv>

#include "base/io/limits.h"
#include "base/text.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

std::optional<char32_t> hex_unit(std::string_view text) {
  if (text.size() < 6 || !text.starts_with("\\u")) return std::nullopt;
  uint32_t unit = 0;
  const char* end = text.data() + 6;
  if (std::from_chars(text.data() + 2, end, unit, 16).ptr != end) return std::nullopt;
  return unit;
}

std::optional<std::string> unescape_strictly(std::string_view rest) {
  constexpr std::string_view kLetters = "\"\\/bfnrt";
  constexpr std::string_view kMeanings = "\"\\/\b\f\n\r\t";
  std::string text;
  while (!rest.empty()) {
    size_t length = 1;
    if (rest[0] != '\\') {
      text += rest[0];
    } else if (std::optional<char32_t> code = hex_unit(rest)) {
      length = 6;
      const std::optional<char32_t> low = hex_unit(rest.substr(6));
      if (*code >> 10 == 0x36 && low && *low >> 10 == 0x37) {
        code = 0x10000 + ((*code & 0x3FF) << 10) + (*low & 0x3FF);
        length = 12;
      }
      append_utf8(text, *code >> 11 == 0x1B ? 0xFFFD : *code);
    } else {
      const size_t letter = rest.size() > 1 ? kLetters.find(rest[1]) : std::string_view::npos;
      if (letter == std::string_view::npos) return std::nullopt;
      text += kMeanings[letter];
      length = 2;
    }
    rest.remove_prefix(length);
  }
  return text;
}

/// Any number, slowly: `mantissa` has digits and at most one point.
std::optional<int64_t> scale_digits(std::string_view mantissa, int64_t shift) {
  const size_t point = std::min(mantissa.find('.'), mantissa.size());
  int64_t wanted = static_cast<int64_t>(point) + shift;
  int64_t value = 0;
  bool round_up = false;
  const auto push = [&value](int digit) {
    return !__builtin_mul_overflow(value, 10, &value) &&
           !__builtin_add_overflow(value, digit, &value);
  };
  for (size_t i = 0; i < mantissa.size(); ++i) {
    if (i == point) continue;
    if (!is_digit(mantissa[i])) return std::nullopt;
    if (wanted > 0 && !push(mantissa[i] - '0')) return std::nullopt;
    if (wanted-- == 0) round_up = mantissa[i] >= '5';
  }
  for (; wanted > 0 && value != 0; --wanted) {
    if (!push(0)) return std::nullopt;
  }
  return round_up && value < INT64_MAX ? value + 1 : value;
}

}  // namespace

bool JsonCursor::pass_escapes() {
  while (*at_ != '"') {
    if (at_ + 1 >= end_) {
      at_ = end_;
      return fail();
    }
    at_ = scan::find<'"', '\\'>(at_ + (*at_ == '\\' ? 2 : 1));
  }
  return true;
}

void JsonCursor::check_token(std::string_view text) {
  const bool is_negative_number = text.size() > 1 && text[0] == '-' && is_digit(text[1]);
  if (!is_negative_number && !is_one_of(text, {"true", "false", "null"})) ++bare_values_;
}

std::string_view JsonCursor::container() {
  const char* start = at_;
  if (const char* end = *at_ == '[' ? scan::end_of_plain_array(at_) : nullptr) {
    at_ = end;
    return {start, end};
  }
  // Counting the two kinds apart makes a lost bracket fail soon, at the next brace.
  int brackets = 0;
  int braces = 0;
  do {
    at_ = scan::find<'"', '[', ']', '{', '}'>(at_);
    switch (*at_++) {
      case '"': rest_of_string(); break;
      case '[': ++brackets; break;
      case ']': --brackets; break;
      case '{': ++braces; break;
      case '}': --braces; break;
      default: --at_; fail();
    }
    if (brackets < 0 || braces < 0) {
      --at_;
      fail();
    }
    if (brackets + braces > kMaxJsonNesting) {
      throw Error(
          fmt::format("its JSON nests more than {} deep, which no trace does. "
                      "Check that it is the profiler's export.",
                      kMaxJsonNesting));
    }
  } while (brackets + braces > 0 && good());
  return {start, static_cast<size_t>(at_ - start)};
}

std::string_view JsonCursor::rest_of_raw_string() {
  const char* start = at_;
  for (;; ++at_) {
    at_ = scan::find<'"'>(at_);
    if (*at_ != '"') break;
    const std::string_view text(start, static_cast<size_t>(at_ - start));
    JsonCursor after({at_ + 1, end_});
    // A key inside the string: its real end was lost, and this is another event's text.
    if (after.peek() == ':') break;
    if (after.peek() == '}' || (after.expect(',') && (after.key(), after.good()))) {
      ++at_;
      return text;
    }
    if (after.status() == Status::kNeedsMore) {
      at_ = end_;
      break;
    }
  }
  fail();
  return {};
}

std::optional<int64_t> parse_scaled(std::string_view text, int shift) {
  // The usual case: up to 18 digits in all, and no more decimals than the shift.
  uint64_t digits = 0;
  size_t at = 0;
  for (; at < text.size() && is_digit(text[at]); ++at)
    digits = digits * 10 + uint64_t(text[at] - '0');
  const size_t whole = at;
  int missing = shift;
  if (at < text.size() && text[at] == '.') {
    for (++at; at < text.size() && missing > 0 && is_digit(text[at]); ++at, --missing) {
      digits = digits * 10 + uint64_t(text[at] - '0');
    }
  }
  const size_t length = whole + static_cast<size_t>(shift);
  if (at == text.size() && whole > 0 && (length < 19 || (length == 19 && text[0] < '9'))) {
    for (; missing > 0; --missing) digits *= 10;
    return static_cast<int64_t>(digits);
  }

  const bool negative = text.starts_with('-');
  text.remove_prefix(negative ? 1 : 0);
  if (text.empty() || !is_digit(text[0])) return std::nullopt;
  int exponent = 0;
  const size_t e = text.find_first_of("eE");
  if (e != std::string_view::npos) {
    const std::string_view power = without_prefix(text.substr(e + 1), "+");
    const auto read = std::from_chars(power.data(), power.data() + power.size(), exponent);
    if (read.ec != std::errc{} || read.ptr != power.data() + power.size()) return std::nullopt;
  }
  const std::optional<int64_t> value = scale_digits(text.substr(0, e), int64_t{shift} + exponent);
  return value && negative ? -*value : value;
}

Unescaped unescape(std::string_view escaped) {
  Unescaped result;
  std::string raw;
  for (const char c : escaped) {
    const bool is_garbage = static_cast<unsigned char>(c) < ' ' && !scan::is_space(c);
    result.had_garbage |= is_garbage;
    raw += is_garbage ? std::string_view("\uFFFD") : std::string_view(&c, 1);
  }
  result.had_garbage |= repair_utf8(raw);
  std::optional<std::string> text = unescape_strictly(raw);
  result.had_unknown_escape = !text;
  result.text = text ? std::move(*text) : std::move(raw);
  return result;
}

}  // namespace ridgeline
