#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "ridgeline/results/report.h"
#include "sim/lower.h"
#include "work/transformer.h"

namespace ridgeline {

/// One case, by column: a row of a table, or the flags.
using Cells = std::map<std::string, std::string, std::less<>>;

struct EstimateColumn {
  std::string_view name;
  std::string_view help;
};
std::span<const EstimateColumn> estimate_columns();

struct Estimated {
  double time_us = 0;
  Range time_us_range;
  std::string basis;
  std::optional<MeasuredPower> power;
  std::optional<double> parameters;
  std::optional<double> memory_gib;
  bool fits = true;
};

/// `kind` is gemm, attention, collectives or transformer. Throws `Error`.
Estimated estimate(std::string_view kind, const Cells& cells);

}  // namespace ridgeline
