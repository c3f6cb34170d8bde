#pragma once

#include <optional>
#include <string_view>

#include "decode/tables/table.h"

namespace ridgeline::tables {

/// Reads numbers in any locale. Most speak for themselves: "1.487.113,75", "0,5", "16,38,400". Only
/// the likes of "8.754" do not, and for those the table's other numbers decide.
class Numbers {
 public:
  explicit Numbers(const Table& table);

  /// NaN for "N/A" and the like. A unit after the number is ignored. `is_whole` says that there can
  /// be no fraction. Throws `Error` for a number that could be read in two ways.
  double read(std::string_view text, bool is_whole = false) const;

  /// Exact even for the 19 digits of a timestamp. Throws `Error` for an unknown unit.
  std::optional<int64_t> read_ns(std::string_view text, std::string_view unit) const;

 private:
  std::string plain(std::string_view text, bool is_whole) const;

  char decimal_mark_ = 0;
};

/// What to multiply by for seconds, bytes, hertz and shares: 1e-6 for "usecond", 1e9 for "Gbyte/s".
double unit_scale(std::string_view unit);

}  // namespace ridgeline::tables
