#pragma once

#include <string>
#include <string_view>

namespace ridgeline {

// Quantities as a person would write them: "12.5 ms", "1.9 GB", "61%", "1,504 kernels".
std::string format_ms(double ms);
std::string format_bytes(double bytes);
std::string format_percent(double fraction);
std::string format_count(double count);
std::string format_count(double count, std::string_view noun);
/// About three significant digits, and no exponent.
std::string format_figure(double value);

}  // namespace ridgeline
