#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace ridgeline {

/// Quoted where it must be. Text that a spreadsheet would run as a formula gets an apostrophe.
std::string csv_text(std::string_view text);

/// Pairs of a column and its cell.
using FlatRow = std::vector<std::pair<std::string, std::string>>;

/// A JSON object as `table_to_csv` would write it.
FlatRow flat_row(std::string json);

/// One of the lists of objects in a result's JSON, such as "ops" or "after.critical_path". Nested
/// objects become columns with dotted names. Throws `Error` if there is no such table.
std::string table_to_csv(std::string json, std::string_view table);

}  // namespace ridgeline
