#pragma once

// The form of a written number, before its locale is known.

#include <string>
#include <string_view>

namespace ridgeline::tables {

inline constexpr char kNoMark = 0;
inline constexpr char kEitherMark = '?';

struct Digits {
  std::string body;       // digits, points and commas, with any sign
  std::string exponent;   // "e+08"
  std::string_view rest;  // of the cell
  bool is_spaced = false;

  /// Whether nothing follows, or only a unit.
  bool is_whole_cell() const { return rest.empty() || rest[0] == ' ' || rest[0] == '%'; }
  /// As C writes it, given the decimal mark.
  std::string plain(char mark) const;
};

/// The number that a cell begins with.
Digits digits_of(std::string_view text);

/// The decimal mark of the locale that a number was written in, as far as it shows.
char mark_of(const Digits& digits);

inline char other_mark(char mark) { return mark == '.' ? ',' : '.'; }

}  // namespace ridgeline::tables
