#pragma once

// The rules that hold for the value of every flag of every command.

#include <string>
#include <string_view>
#include <vector>

namespace ridgeline::cli {

/// Throws `Error` for a word that is blank, or a flag with nothing after its `=`. Either is what a
/// shell makes of a variable that is not set. A list of fixes alone may be empty.
void refuse_empty_words(const std::vector<std::string>& words);

/// The value in a form that CLI11 cannot misread. What it must be goes by its placeholder in the
/// help: N and RANK are whole numbers, and X and the units are finite ones. None is negative.
/// Throws `Error`.
std::string checked_value(std::string_view flag, std::string_view placeholder,
                          const std::string& value);

}  // namespace ridgeline::cli
