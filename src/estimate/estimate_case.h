#pragma once

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <cmath>

#include "base/text.h"
#include "estimate/estimates.h"
#include "hardware/catalogue.h"
#include "hardware/design.h"
#include "hardware/rates.h"
#include "ridgeline/error.h"

namespace ridgeline {

/// Reads the cells of one case. Each reading throws `Error` for a cell that cannot be used.
class Case {
 public:
  explicit Case(const Cells& cells) : cells_(cells) {}

  std::string_view text(std::string_view column) const {
    const auto found = cells_.find(column);
    return found == cells_.end() ? "" : std::string_view(found->second);
  }

  std::optional<double> maybe(std::string_view column) const {
    const std::string_view cell = text(column);
    if (cell.empty()) return std::nullopt;
    double number = 0;
    if (std::from_chars(cell.data(), cell.data() + cell.size(), number).ptr ==
            cell.data() + cell.size() &&
        number >= 1 && number <= 1e13 &&
        (number == std::floor(number) || contains_any(column, {"gb_s", "clock", "power"})))
      return number;
    throw Error(fmt::format(
        "'{}' must be a whole number from 1 up, with no grouping, and not '{}'.", column, cell));
  }

  double number(std::string_view column) const {
    if (const std::optional<double> found = maybe(column)) return *found;
    throw Error(fmt::format("'{}' is missing. Give it as a flag, or as a column.", column));
  }

  /// The place of the cell among the words; the first if it is empty.
  size_t choice(std::string_view column, const std::vector<std::string>& words) const {
    const auto found = std::find(words.begin(), words.end(), lower_case(text(column)));
    if (found == words.end() && !text(column).empty())
      throw Error(fmt::format("'{}' must be one of {}.", column, join(words, ", ")));
    return found == words.end() ? 0 : static_cast<size_t>(found - words.begin());
  }

  Dtype dtype(std::string_view column) const {
    constexpr std::array kTypes{Dtype::kBf16, Dtype::kFp16, Dtype::kFp32,
                                Dtype::kTf32, Dtype::kFp64, Dtype::kFp8,
                                Dtype::kInt8, Dtype::kFp4,  Dtype::kInt4};
    return kTypes[choice(column,
                         {"bf16", "fp16", "fp32", "tf32", "fp64", "fp8", "int8", "fp4", "int4"})];
  }

  Gpu gpu() const {
    Gpu found = find_gpu(std::string(text("gpu").empty() ? "H100-SXM" : text("gpu")));
    found = with_watts(found, family_of(found));
    for (const std::string_view setting : split(text("set"), ';')) {
      if (!setting.empty()) set_field(found, setting);
    }
    const Dtype type = dtype("dtype");
    if (element_bytes(type) < 2 && tensor_flop_per_ns(found, type) == 0)
      throw Error(fmt::format("{} has no {}.", found.name, dtype_name(type)));
    return found;
  }

 private:
  const Cells& cells_;
};

Estimated estimate_transformer(const Cells& cells, Machine machine);

}  // namespace ridgeline
