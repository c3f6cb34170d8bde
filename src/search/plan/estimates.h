#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "job/transformer/transformer.h"
#include "machine/simulator/lower.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

/// One case, by column: a row of a table, or the flags.
using Cells = std::map<std::string, std::string, std::less<>>;

struct EstimateColumn {
  std::string_view name;
  std::string_view placeholder;
  std::string_view kinds;  // that use it; empty for all
  std::string_view help;   // empty for a column that is no flag
};
std::span<const EstimateColumn> estimate_columns();

/// "--kv-heads" of "kv_heads".
std::string flag_of(std::string_view column);

/// Why a case's column has no bearing on it; empty if it has. Throws `Error`.
std::string why_unused(std::string_view kind, const Cells& cells, std::string_view column);

struct Estimated {
  double time_us = 0;
  Range time_us_range;
  std::string basis;
  std::optional<std::string> engine;
  std::optional<Power> power;
  std::optional<double> parameters;
  std::optional<double> memory_gib;
  bool fits = true;
  std::vector<std::string> warnings;  // about the model's config

  template <typename Reading>
  std::optional<double> reading(Reading Power::*member) const {
    return power ? std::optional<double>(*power.*member) : std::nullopt;
  }
};

/// `kind` is gemm, attention, collectives or transformer. Throws `Error`.
Estimated estimate(std::string_view kind, const Cells& cells);

}  // namespace ridgeline
