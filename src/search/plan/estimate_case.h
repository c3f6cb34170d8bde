#pragma once

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <cmath>

#include "base/text.h"
#include "machine/hardware/catalogue.h"
#include "machine/hardware/rates.h"
#include "predict/levers/design.h"
#include "predict/levers/redesign.h"
#include "ridgeline/error.h"
#include "search/plan/estimates.h"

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
    const bool is_whole = !contains_any(
        column, {"gb_s", "clock", "power", "_ms", "rate", "days", "acceptance", "spread"});
    if (std::from_chars(cell.begin(), cell.end(), number).ptr == cell.end() && number >= 1e-3 &&
        number <= 1e13 && (!is_whole || number == std::floor(number)))
      return number;
    throw Error(fmt::format("'{}' must be {}, with no grouping, and not '{}'.", column,
                            is_whole ? "a whole number from 1 up" : "a positive number", cell));
  }

  double number(std::string_view column) const {
    if (const std::optional<double> found = maybe(column)) return *found;
    throw Error(fmt::format("'{}' is missing. Give it as a flag, or as a column.", column));
  }

  std::optional<double> kv_heads(double heads) const {
    const std::optional<double> found = maybe("kv_heads");
    if (found && std::fmod(heads, *found) != 0)
      throw Error(fmt::format(
          "{:.0f} heads cannot share {:.0f} 'kv_heads'. Give a number that divides them.", heads,
          *found));
    return found;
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
    std::vector<std::string> settings;
    for (const std::string_view setting : split(text("set"), ';')) {
      if (!setting.empty()) settings.emplace_back(setting);
    }
    Gpu found =
        redesigned(find_gpu(std::string(text("gpu").empty() ? "H100-SXM" : text("gpu"))), settings);
    for (const std::string& setting : settings) refuse_multiple_of_nothing(found, setting);
    const Dtype type = dtype("dtype");
    if (element_bytes(type) < 2 && tensor_flop_per_ns(found, type) == 0)
      throw Error(fmt::format("{} has no {}.", found.name, dtype_name(type)));
    return found;
  }

 private:
  const Cells& cells_;
};

Estimated estimate_transformer(const Cells& cells, Machine machine);
std::string why_unused_by_transformer(const Cells& cells, std::string_view column);

}  // namespace ridgeline
