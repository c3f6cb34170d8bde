#include "decode/tables/stamps.h"

#include <array>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <optional>

#include "base/text.h"
#include "decode/timeline/counters.h"

namespace ridgeline::tables {
namespace {

constexpr double kDayS = 86400;

struct Stamp {
  std::optional<std::array<unsigned, 3>> date;  // in the order written
  double seconds = kNotCounted;                 // into that day
  bool has_no_day = false;
};

/// What follows the seconds: the half of the day, or the zone.
double shifted_s(unsigned hour, std::string_view suffix) {
  if (is_one_of(suffix, {"am", "pm"})) return 3600.0 * (hour % 12 + (suffix == "pm" ? 12 : 0));
  if (is_one_of(suffix, {"", "z", "utc"})) return 3600.0 * hour;
  std::string digits(suffix.substr(1));
  std::erase(digits, ':');
  unsigned hours = 0;
  unsigned minutes = 0;
  if (!contains("+-", suffix.substr(0, 1)) ||
      std::sscanf(digits.c_str(), "%2u%2u", &hours, &minutes) < 1)
    return kNotCounted;
  return 3600.0 * hour + (suffix[0] == '+' ? -60.0 : 60.0) * (60 * hours + minutes);
}

Stamp stamp_of(std::string_view cell) {
  std::string text = lower_case(cell);
  std::replace(text.begin(), text.end(), ',', '.');
  Stamp stamp;
  if (double seconds = 0;
      !text.empty() && text.find_first_not_of(".0123456789") == std::string::npos) {
    // Other numbers are a spreadsheet's days, or milliseconds.
    const bool is_whole_cell =
        std::from_chars(text.data(), text.data() + text.size(), seconds).ptr ==
        text.data() + text.size();
    return is_whole_cell && seconds > 1e9 && seconds < 1e10 ? Stamp{.seconds = seconds} : stamp;
  }
  std::array<unsigned, 3> date{};
  int clock_at = 0;
  std::sscanf(text.c_str(), "%4u%*[-/.]%2u%*[-/.]%4u%*[ t.]%n", date.data(), &date[1], &date[2],
              &clock_at);
  if (clock_at > 0) stamp.date = date;
  stamp.has_no_day = !stamp.date;
  const std::string_view clock = std::string_view(text).substr(static_cast<size_t>(clock_at));
  unsigned hour = 0;
  unsigned minute = 0;
  int seconds_at = 0;
  std::sscanf(clock.data(), "%2u:%2u:%n", &hour, &minute, &seconds_at);
  if (seconds_at == 0) return {};
  double second = kNotCounted;
  const char* end = std::from_chars(clock.begin() + seconds_at, clock.end(), second).ptr;
  if (!(hour < 24 && minute < 60 && second >= 0 && second < 61)) return {};
  stamp.seconds = shifted_s(hour, trimmed({end, clock.end()})) + 60.0 * minute + second;
  return stamp;
}

struct DateOrder {
  size_t year;
  size_t month;
  size_t day;
};

/// Nothing if, in this order, one of the dates does not exist.
std::optional<std::vector<double>> seconds_of(const std::vector<Stamp>& stamps, DateOrder order) {
  using namespace std::chrono;
  std::vector<double> times_s;
  double before_s = kNotCounted;
  for (const Stamp& stamp : stamps) {
    double time_s = stamp.seconds;
    if (stamp.date) {
      const std::array<unsigned, 3>& parts = *stamp.date;
      const year_month_day date{year(static_cast<int>(2000 + parts[order.year] % 100)),
                                month(std::min(parts[order.month], 13U)),
                                day(std::min(parts[order.day], 32U))};
      if (!date.ok()) return std::nullopt;
      time_s += kDayS * static_cast<double>(sys_days(date).time_since_epoch().count());
    }
    // A time of day starts again at midnight, so it is on the day that puts it nearest to the last.
    if (stamp.has_no_day && std::isfinite(before_s))
      time_s += kDayS * std::round((before_s - time_s) / kDayS);
    if (std::isfinite(time_s)) before_s = time_s;
    times_s.push_back(time_s);
  }
  return times_s;
}

double span_s(const std::vector<double>& times_s) {
  double first_s = kNotCounted;
  double last_s = kNotCounted;
  for (const double time_s : times_s) {
    first_s = std::fmin(first_s, time_s);
    last_s = std::fmax(last_s, time_s);
  }
  return last_s - first_s;
}

}  // namespace

std::vector<double> read_stamps(const std::vector<std::string_view>& cells) {
  std::vector<Stamp> stamps;
  for (const std::string_view cell : cells) stamps.push_back(stamp_of(cell));
  std::vector<double> unknown(cells.size(), kNotCounted);
  std::optional<std::vector<double>> agreed;
  for (const DateOrder order : {DateOrder{0, 1, 2}, {2, 0, 1}, {2, 1, 0}}) {
    std::optional<std::vector<double>> times_s = seconds_of(stamps, order);
    if (!times_s) continue;
    if (agreed && std::abs(span_s(*agreed) - span_s(*times_s)) > 1) return unknown;
    if (!agreed) agreed = std::move(times_s);
  }
  return agreed ? std::move(*agreed) : std::move(unknown);
}

}  // namespace ridgeline::tables
