#include "base/units.h"

#include <fmt/core.h>

#include <cmath>

namespace ridgeline {

std::string format_figure(double value) {
  if (value >= 999.5) return format_count(value);
  return fmt::format("{:.{}f}", value, value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2);
}

std::string format_ms(double ms) {
  if (ms <= 0) return "0 ms";
  if (ms >= 10'000) return format_figure(ms / 1e3) + " s";
  if (ms < 0.1) return format_figure(ms * 1e3) + " us";
  return format_figure(ms) + " ms";
}

std::string format_bytes(double bytes) {
  if (bytes < 1e3) return format_count(bytes, "byte");
  if (bytes < 1e6) return format_figure(bytes / 1e3) + " kB";
  if (bytes < 1e9) return format_figure(bytes / 1e6) + " MB";
  return format_figure(bytes / 1e9) + " GB";
}

std::string format_percent(double fraction) {
  if (fraction > 0 && fraction < 0.005) return "<1%";
  return fmt::format("{:.0f}%", 100 * fraction);
}

std::string format_count(double count) {
  std::string digits = fmt::format("{:.0f}", count);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

std::string format_count(double count, std::string_view noun) {
  return fmt::format("{} {}{}", format_count(count), noun, std::round(count) == 1 ? "" : "s");
}

}  // namespace ridgeline
