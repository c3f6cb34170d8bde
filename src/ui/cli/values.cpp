#include "ui/cli/values.h"

#include <fmt/core.h>

#include <charconv>
#include <cmath>

#include "base/text.h"
#include "ridgeline/error.h"

namespace ridgeline::cli {

void refuse_empty_words(const std::vector<std::string>& words) {
  std::string_view before;
  for (const std::string_view word : words) {
    const bool lists_no_fix = word.empty() && is_one_of(before, {"--apply", "--skip"});
    const bool is_blank = trimmed(word).empty() && !lists_no_fix;
    const bool ends_at_equals =
        word.starts_with("--") && word.find('=') == trimmed(word).size() - 1;
    if (ends_at_equals || (is_blank && before.starts_with("--")))
      throw Error(fmt::format("{} has an empty value. Give one, or leave the flag out.",
                              split(ends_at_equals ? word : before, '=')[0]));
    if (is_blank) throw Error("an argument is empty. Give it, or leave it out.");
    before = word;
  }
}

std::string checked_value(std::string_view flag, std::string_view placeholder,
                          const std::string& value) {
  if (value.starts_with("--")) throw Error(fmt::format("{} needs a value before {}.", flag, value));
  const bool is_whole = is_one_of(placeholder, {"N", "RANK"});
  if (!is_whole && !is_one_of(placeholder, {"X", "S", "MS", "W", "J", "MHZ", "GIB"})) return value;
  const std::string_view text = without_prefix(trimmed(value), "+");
  double number = NAN;
  const bool is_read = std::from_chars(text.begin(), text.end(), number).ptr == text.end();
  const bool is_grouped = text.size() <= 7 && text.ends_with(".000");
  if (!is_read || !std::isfinite(number) || number < 0 ||
      (is_whole && (number != std::floor(number) || is_grouped)))
    throw Error(fmt::format(
        "{} takes {}, and not '{}'. See --help.", flag,
        is_whole ? "a whole number with no sign or grouping" : "a positive number", value));
  constexpr double kLargest = 1e18;
  if (number > kLargest)
    throw Error(fmt::format("{} takes a smaller number than {}. See --help.", flag, value));
  // CLI11 reads a leading zero as octal.
  return is_whole ? fmt::format("{:.0f}", number) : std::string(text);
}

}  // namespace ridgeline::cli
