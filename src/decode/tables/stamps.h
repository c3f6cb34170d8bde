#pragma once

#include <string_view>
#include <vector>

namespace ridgeline::tables {

/// A log's times, in seconds from any origin. Each is a date and a time of day, a time of day
/// alone, or a number of seconds. NaN for one that cannot be read, and for all if the log's length
/// turns on whether the day or the month comes first.
std::vector<double> read_stamps(const std::vector<std::string_view>& cells);

}  // namespace ridgeline::tables
