#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/io/scan.h"

namespace ridgeline {

/// Walks JSON text in place, forgiving what profilers get wrong. It never throws for bad syntax:
/// it stops, and `outcome` says whether the text was malformed or merely ran out.
///
///     JsonCursor json(R"({"ts": 1.5, "x": N/A})");
///     json.members([&](std::string_view key) { values[key] = json.value(); });
///
/// The text must be followed by `scan::kPadding` zero bytes.
class JsonCursor {
 public:
  enum class Status : uint8_t { kGood, kMalformed, kNeedsMore };
  enum class Quotes : uint8_t {
    kEscaped,
    kRaw,  // a member's string value ends only where the next member or a brace follows
  };

  explicit JsonCursor(std::string_view text, Quotes quotes = Quotes::kEscaped)
      : at_(text.data()), end_(text.data() + text.size()), quotes_(quotes) {}

  Status status() const { return status_; }
  Quotes quotes() const { return quotes_; }
  bool good() const { return status_ == Status::kGood; }
  const char* position() const { return at_; }
  std::string_view rest() const { return {at_, end_}; }
  /// For a caller that has read the text up to there by itself.
  void move_to(const char* place) { at_ = place; }
  int bare_values() const { return bare_values_; }

  /// The next byte that is not white space; zero at the end.
  char peek() {
    at_ = scan::skip_space(at_);
    return *at_;
  }
  bool accept(char wanted) {
    if (*at_ != wanted && peek() != wanted) return false;
    ++at_;
    return true;
  }
  bool expect(char wanted) { return accept(wanted) || fail(); }

  /// A member's name and its colon.
  std::string_view key() {
    if (!expect('"')) return {};
    const std::string_view name = rest_of_string();
    expect(':');
    return name;
  }

  /// Any value, as text. A string comes without its quotes, still escaped.
  std::string_view value() {
    const char first = peek();
    if (first == '"') {
      ++at_;
      return quotes_ == Quotes::kRaw ? rest_of_raw_string() : rest_of_string();
    }
    return first == '{' || first == '[' ? container() : token();
  }

  /// Calls `read_value(key)` for each member of an object. Any other value is skipped.
  template <typename ReadValue>
  void members(ReadValue read_value) {
    if (!accept('{')) {
      value();
      return;
    }
    do {
      if (peek() == '}') break;
      const std::string_view name = key();
      if (good()) read_value(name);
    } while (good() && accept(','));
    if (good()) expect('}');
  }

  /// Calls `read_item()` for each item of an array. Any other value is skipped.
  template <typename ReadItem>
  void items(ReadItem read_item) {
    if (!accept('[')) {
      value();
      return;
    }
    do {
      if (peek() != ']') read_item();
    } while (good() && accept(','));
    if (good()) expect(']');
  }

  /// Calls what has been read malformed, though it parsed.
  void reject() {
    if (good()) status_ = Status::kMalformed;
  }

 private:
  bool fail() {
    if (good()) status_ = at_ >= end_ ? Status::kNeedsMore : Status::kMalformed;
    return false;
  }

  std::string_view rest_of_string() {
    const char* start = at_;
    at_ = scan::find<'"', '\\'>(start);
    if (*at_ != '"' && !pass_escapes()) return {};
    return {start, at_++};
  }

  std::string_view token() {
    const char* start = at_;
    at_ = scan::find<',', '}', ']', '"'>(at_);
    if (*at_ == '\0' || *at_ == '"') fail();
    const char* stop = at_;
    while (stop > start && scan::is_space(stop[-1])) --stop;
    const std::string_view text(start, static_cast<size_t>(stop - start));
    if (*start < '0' || *start > '9') check_token(text);
    return text;
  }

  /// Moves on to the closing quote of a string.
  bool pass_escapes();
  void check_token(std::string_view text);
  std::string_view container();
  std::string_view rest_of_raw_string();

  const char* at_;
  const char* end_;
  Quotes quotes_;
  Status status_ = Status::kGood;
  int bare_values_ = 0;
};

/// A decimal number times 10^`shift`, rounded, from its digits: a double would lose the
/// nanoseconds of a 19-digit time. Nothing if it is no number or does not fit.
std::optional<int64_t> parse_scaled(std::string_view text, int shift = 0);

struct Unescaped {
  std::string text;  // valid UTF-8
  bool had_garbage = false;
  bool had_unknown_escape = false;
};
/// A string with any unknown escape was never escaped at all (torch\nn\functional.py), so all of
/// its backslashes stay.
Unescaped unescape(std::string_view escaped);

}  // namespace ridgeline
