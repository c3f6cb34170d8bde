#include "decode/tables/numbers.h"

#include <fmt/core.h>

#include <charconv>
#include <cmath>

#include "base/io/json_cursor.h"
#include "decode/tables/digits.h"
#include "decode/timeline/counters.h"
#include "ridgeline/error.h"

namespace ridgeline::tables {
namespace {

std::optional<double> seconds_in(std::string_view given) {
  const std::string unit = lower_case(given);
  if (is_one_of(unit, {"s", "second", "sec"})) return 1;
  if (is_one_of(unit, {"\u00B5s", "\u03BCs", "\u039Cs"})) return 1e-6;
  const size_t prefix = std::string_view("mun").find(unit[0]);
  if (prefix == std::string_view::npos || !is_one_of(unit.substr(1), {"s", "second", "sec"}))
    return std::nullopt;
  return std::pow(1e3, -static_cast<double>(prefix + 1));
}

}  // namespace

Numbers::Numbers(const Table& table) {
  // Nsight Compute writes these, and any number with six decimals, with a point in every locale.
  std::vector<bool> tells(table.headings.size(), true);
  for (size_t i = 0; i < tells.size(); ++i) {
    const std::string name = lower_case(table.headings[i].name);
    tells[i] = !(is_one_of(name, {"cc", "estimated speedup", "timestamp", "date", "kernel time"}) ||
                 contains_any(name, {"name", "version", "inforom", "description"}));
  }
  bool has_points = false;
  bool has_commas = false;
  for (const Row& row : table.rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const Digits digits = tells[i] ? digits_of(row[i]) : Digits{};
      const bool has_six_decimals = digits.body.size() > 7 &&
                                    digits.body.rfind('.') == digits.body.size() - 7 &&
                                    !contains(digits.body, ",");
      if (!digits.is_whole_cell() || has_six_decimals) continue;
      has_points |= mark_of(digits) == '.';
      has_commas |= mark_of(digits) == ',';
    }
  }
  if (has_points != has_commas) decimal_mark_ = has_points ? '.' : ',';
}

std::string Numbers::plain(std::string_view text, bool is_whole) const {
  const Digits digits = digits_of(text);
  if (!digits.is_whole_cell()) return "";
  char mark = mark_of(digits);
  if (mark == kEitherMark)
    mark = decimal_mark_ != kNoMark ? decimal_mark_
           : is_whole               ? other_mark(digits.body[digits.body.size() - 4])
                                    : kEitherMark;
  if (mark == kEitherMark) {
    throw Error(
        fmt::format("'{}' could be a fraction or a thousand times that, and no other number in it "
                    "shows which. Export it again with LC_ALL=C.",
                    text));
  }
  return digits.plain(mark);
}

double Numbers::read(std::string_view text, bool is_whole) const {
  const std::string number = plain(text, is_whole);
  double value = kNotCounted;
  std::from_chars(number.data(), number.data() + number.size(), value);
  return std::abs(value) < 1e30 ? value : kNotCounted;
}

std::optional<int64_t> Numbers::read_ns(std::string_view text, std::string_view unit) const {
  const std::optional<double> seconds = seconds_in(unit);
  if (!seconds)
    throw Error(fmt::format(
        "its times are in '{}', which is not ns, us, ms or s. Export it again in one of those.",
        unit));
  const int shift = static_cast<int>(std::lround(std::log10(*seconds))) + 9;
  return parse_scaled(plain(text, shift == 0), shift);
}

double unit_scale(std::string_view unit) {
  if (const size_t slash = unit.find('/'); slash != std::string_view::npos) {
    const std::string_view below = unit.substr(slash + 1);
    return unit_scale(unit.substr(0, slash)) / seconds_in(below).value_or(1);
  }
  if (unit == "%") return 0.01;
  if (const std::optional<double> seconds = seconds_in(unit)) return *seconds;
  // None of these is counted in thousandths, so an m is a million in either case.
  const std::string lower = lower_case(unit);
  const size_t prefix = std::string_view("kmgt").find(lower[0]);
  if (prefix == std::string_view::npos) return 1;
  const auto power = static_cast<double>(prefix + 1);
  if (lower.substr(1) == "ib") return std::pow(1024, power);
  return is_one_of(lower.substr(1), {"byte", "b", "hz", "cycle", "inst", "sector"})
             ? std::pow(1e3, power)
             : 1;
}

}  // namespace ridgeline::tables
