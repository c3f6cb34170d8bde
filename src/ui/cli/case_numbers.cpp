#include "ui/cli/case_numbers.h"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <cmath>
#include <set>

#include "decode/tables/digits.h"
#include "ridgeline/error.h"

namespace ridgeline::cli {
namespace {

using tables::Digits;
using tables::kEitherMark;
using tables::kNoMark;

struct Unit {
  std::string_view flags;  // that it suits
  std::string_view names;
  double scale = 1;
};

constexpr std::string_view kTimes = "max_ttft_ms max_tpot_ms";
constexpr std::string_view kNetwork = "network_gb_s";
constexpr auto kUnits = std::to_array<Unit>({
    {kTimes, "ms msec milliseconds"},
    {kTimes, "s sec seconds", 1e3},
    {kTimes, "us \u00B5s \u03BCs microseconds", 1e-3},
    {"power_limit", "w watts"},
    {"power_limit", "kw", 1e3},
    {"clock", "mhz"},
    {"clock", "ghz", 1e3},
    // Only the case of the B tells bytes from bits, so these names must be spelt exactly.
    {kNetwork, "GB/s GBps GByte/s Gbyte/s"},
    {kNetwork, "MB/s MBps", 1e-3},
    {kNetwork, "TB/s TBps", 1e3},
    {kNetwork, "GiB/s", 0x1p30 / 1e9},
    {kNetwork, "Gb/s Gbps Gbit/s GBit/s gbit/s", 1.0 / 8},
    {kNetwork, "Mb/s Mbps Mbit/s MBit/s mbit/s", 1e-3 / 8},
    {kNetwork, "Tb/s Tbps Tbit/s TBit/s tbit/s", 1e3 / 8},
    {"bytes", "B bytes"},
    {"bytes", "kB KB", 1e3},
    {"bytes", "MB", 1e6},
    {"bytes", "GB", 1e9},
    {"bytes", "KiB", 0x1p10},
    {"bytes", "MiB", 0x1p20},
    {"bytes", "GiB", 0x1p30},
    {"rate", "/s 1/s req/s requests/s rps qps"},
    {"rate", "/min 1/min req/min requests/min rpm", 1.0 / 60},
    {"rate", "/h 1/h req/h requests/h", 1.0 / 3600},
    {"max_days", "d days"},
    {"max_days", "h hours", 1.0 / 24},
    {"max_days", "weeks", 7},
    {"acceptance length_spread", "%", 0.01},
    {"percentile", "%"},
    {"input_len output_len prefix_len seq_len q_len kv_len max_batch_tokens draft_tokens tokens "
     "vocab m",
     "tokens"},
    {"batch microbatch", "samples"},
    {"concurrency max_requests", "requests"},
    {"tokens", "m millions", 1e6},
    {"tokens", "b billions", 1e9},
    {"tokens", "t trillions", 1e12},
});

bool lists(std::string_view words, std::string_view word) {
  return std::ranges::count(split(words, ' '), word) > 0;
}

/// To the flag's own unit.
std::optional<double> scale_of(std::string_view unit, const EstimateColumn& flag) {
  if (unit.empty()) return 1;
  for (const Unit& known : kUnits) {
    if (lists(known.flags, flag.name) &&
        (lists(known.names, unit) || lists(known.names, lower_case(unit))))
      return known.scale;
  }
  return std::nullopt;
}

bool counts(const EstimateColumn& flag) {
  return is_one_of(flag.placeholder, {"N", "N|auto", "COUNT"});
}

/// Groups have three digits, or two as in India, so a date or a list is no number.
bool is_well_formed(std::string_view written, const Digits& digits) {
  if (written.empty() || !is_digit(written.back())) return false;
  const char mark = tables::mark_of(digits);
  if (mark == kEitherMark) return true;
  const size_t point = std::min(written.find(mark == kNoMark ? '.' : mark), written.size());
  if (!std::ranges::all_of(written.substr(std::min(point + 1, written.size())), is_digit))
    return false;
  std::vector<size_t> groups{0};
  for (const char c : written.substr(0, point)) {
    if (is_digit(c))
      ++groups.back();
    else if (groups.back() > 0)
      groups.push_back(0);
  }
  return groups.size() == 1 || (groups[0] <= 3 && groups.back() == 3 &&
                                std::all_of(groups.begin() + 1, groups.end(),
                                            [](size_t size) { return size == 2 || size == 3; }));
}

struct NumberCell {
  std::string* text;
  const EstimateColumn* flag;
  Digits digits;
  double scale;
  bool is_whole;

  /// Of a number such as 4.000: its mark, and whether only zeros follow that.
  char ambiguous_mark() const { return digits.body[digits.body.size() - 4]; }
  bool is_round() const { return digits.body.ends_with("000"); }
};

std::optional<NumberCell> number_cell(std::string& text, const EstimateColumn& flag,
                                      std::string_view heading_unit) {
  if (!counts(flag) && !is_one_of(flag.placeholder, {"X", "MS", "W", "MHZ"})) return std::nullopt;
  const Digits digits = tables::digits_of(text);
  const std::string_view unit = trimmed(digits.rest);
  const std::optional<double> scale = scale_of(unit.empty() ? heading_unit : unit, flag);
  const size_t length = text.size() - digits.rest.size() - digits.exponent.size();
  if (!scale || !is_well_formed(std::string_view(text).substr(0, length), digits))
    return std::nullopt;
  return NumberCell{&text, &flag, digits, *scale, counts(flag) && *scale == 1};
}

/// What a table shows of how its numbers were saved.
class Locale {
 public:
  // Spreadsheets part cells by semicolons where the comma is the decimal mark.
  Locale(std::span<const NumberCell> cells, char separator)
      : usual_(separator == ';'   ? ','
               : separator == ',' ? '.'
                                  : kNoMark) {
    std::set<char> marks;
    bool groups_as_usual = false;
    for (const NumberCell& cell : cells) {
      const char mark = tables::mark_of(cell.digits);
      if (mark == kEitherMark && cell.is_whole) {
        const char other = tables::other_mark(cell.ambiguous_mark());
        if (!cell.is_round()) marks.insert(other);
        groups_as_usual |= other == usual_;
      } else if (mark != kEitherMark && mark != kNoMark) {
        marks.insert(mark);
        pads_counts_ |= cell.is_whole && cell.digits.body.ends_with(std::string{mark} + "000");
      }
    }
    if (marks.empty() && groups_as_usual) marks.insert(usual_);
    shown_ = marks.empty() ? kNoMark : marks.size() == 1 ? *marks.begin() : kEitherMark;
  }

  /// Throws `Error` if nothing decides it.
  char decimal_mark_of(const NumberCell& cell) const {
    if (const char own = tables::mark_of(cell.digits); own != kEitherMark) return own;
    const char mark = cell.ambiguous_mark();
    const char other = tables::other_mark(mark);
    if (shown_ == other || (cell.is_whole && !cell.is_round())) return other;
    // A count has three decimals only if a program wrote all of them so.
    if (shown_ == mark && (!cell.is_whole || pads_counts_)) return mark;
    // A fraction seldom ends in a zero, and a thousand often does.
    if (shown_ == kNoMark && usual_ == mark && !cell.digits.body.ends_with('0')) return mark;
    throw Error(fmt::format(
        "'{}' for {} could be {} or {}, and no other number shows which. Write it as one of those.",
        *cell.text, flag_of(cell.flag->name), std::stod(cell.digits.plain(mark)),
        cell.digits.plain(other)));
  }

 private:
  char usual_;
  char shown_ = kNoMark;
  bool pads_counts_ = false;
};

}  // namespace

void write_numbers_plainly(tables::Table& table, std::span<const EstimateColumn* const> flags) {
  std::vector<NumberCell> cells;
  for (size_t i = 0; i < flags.size(); ++i) {
    if (flags[i] == nullptr) continue;
    const auto& [name, unit] = table.headings[i];
    if (!scale_of(unit, *flags[i]))
      throw Error(fmt::format("the column '{}' is in {}, which is not converted. {}", name, unit,
                              flags[i]->name == kNetwork
                                  ? "Write GB/s for bytes, or Gb/s for bits."
                                  : "Give it as " + flag_of(flags[i]->name) + " takes it."));
    for (tables::Row& row : table.rows) {
      if (auto cell = number_cell(row[i], *flags[i], unit)) cells.push_back(std::move(*cell));
    }
  }
  const Locale locale(cells, table.separator);
  for (const NumberCell& cell : cells) {
    const std::string plain = cell.digits.plain(locale.decimal_mark_of(cell));
    double number = NAN;
    std::from_chars(plain.data(), plain.data() + plain.size(), number);
    if (std::isfinite(number) && (plain != *cell.text || cell.scale != 1))
      *cell.text = fmt::format("{:.15g}", number * cell.scale);
  }
}

}  // namespace ridgeline::cli
