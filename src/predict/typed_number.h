#pragma once

#include <fmt/core.h>

#include <charconv>

#include "base/text.h"
#include "ridgeline/error.h"

namespace ridgeline {

/// A number in `whole`, something that the user typed. Throws `Error`.
inline double number_in(std::string_view text, std::string_view whole) {
  double number = -1;
  text = trimmed(text);
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, number).ptr == end && number >= 0 && number < 1e12)
    return number;
  throw Error(fmt::format("'{}' needs a positive number in place of '{}'.", whole, text));
}

}  // namespace ridgeline
