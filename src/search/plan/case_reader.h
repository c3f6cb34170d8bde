#pragma once

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <cmath>

#include "base/text.h"
#include "machine/cost/engines.h"
#include "predict/levers/design.h"
#include "predict/levers/redesign.h"
#include "ridgeline/error.h"
#include "search/plan/estimates.h"

namespace ridgeline {

/// Reads the cells of one case. Each reading throws `Error` for a cell that cannot be used.
class CaseReader {
 public:
  explicit CaseReader(const Cells& cells) : cells_(cells) {}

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

  /// The first of its kind if the cell is empty.
  Engine engine(bool is_server) const {
    const auto trainers = kEngineNames.begin() + static_cast<ptrdiff_t>(Engine::kMegatron);
    const auto first = is_server ? kEngineNames.begin() : trainers;
    const size_t place = choice("engine", {first, is_server ? trainers : kEngineNames.end()});
    return static_cast<Engine>(static_cast<size_t>(first - kEngineNames.begin()) + place);
  }

  /// After the changes that the cells make to it. They must supply what its config leaves unknown.
  Transformer model(const std::string& name, bool has_cache) const;
  /// Such as 2e12, 300B or 2T.
  std::optional<double> large_count(std::string_view column) const;

  /// The GPU after the changes in "set".
  Gpu changed(const Gpu& listed) const {
    std::vector<std::string> settings;
    for (const std::string_view setting : split(text("set"), ';')) {
      if (!setting.empty()) settings.emplace_back(setting);
    }
    Gpu gpu = redesigned(listed, settings);
    for (const std::string& setting : settings) refuse_multiple_of_nothing(gpu, setting);
    return gpu;
  }

  Platform platform(const Gpu& listed, Engine engine) const {
    const Gpu gpu = changed(listed);
    const ClockPolicy policy{maybe("power_limit"), maybe("clock")};
    if (policy.power_limit_w || policy.clock_mhz) check_policy(policy, gpu);
    Cluster cluster = read_cluster(std::string(text("cluster")), usual_cluster(gpu));
    cluster.gpus_per_node = maybe("gpus_per_node").value_or(cluster.gpus_per_node);
    cluster.network_gb_s = maybe("network_gb_s").value_or(cluster.network_gb_s);
    return {{.gpu = gpu, .clock_policy = policy}, cluster, engine};
  }

 private:
  const Cells& cells_;
};

Estimated estimate_transformer(const CaseReader& given, const Gpu& listed);
std::string why_unused_by_transformer(const Cells& cells, std::string_view column);

}  // namespace ridgeline
