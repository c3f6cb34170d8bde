#include "search/plan/case_reader.h"

#include "base/units.h"

namespace ridgeline {
namespace {

ConfigChanges changes_in(std::string_view cell) {
  ConfigChanges changes;
  for (const std::string_view setting : split(cell, ';')) {
    if (trimmed(setting).empty()) continue;
    const size_t sign = setting.find('=');
    if (sign == std::string_view::npos)
      throw Error(fmt::format("--model-keys takes KEY=VALUE, and not '{}'.", setting));
    std::string_view value = trimmed(setting.substr(sign + 1));
    if (value.size() > 1 && value.starts_with('"')) value = value.substr(1, value.size() - 2);
    changes[std::string(trimmed(setting.substr(0, sign)))] = value;
  }
  return changes;
}

/// Throws `Error` unless the cells make good each gap. It names the flags that would.
void check_gaps(const std::string& name, const std::vector<ConfigGap>& gaps,
                const CaseReader& given, bool has_cache) {
  using enum ConfigGap::Remedy;
  std::vector<std::string> causes;
  std::vector<std::string> flags;
  std::vector<std::string> removals;
  for (const ConfigGap& gap : gaps) {
    bool is_met = true;
    const auto need = [&](bool is_missing, const std::string& flag) {
      is_met = is_met && !is_missing;
      if (is_missing && std::ranges::count(flags, flag) == 0) flags.push_back(flag);
    };
    const bool is_of_size = gap.remedy >= kParameters;
    need(gap.remedy == kKey, fmt::format("--model-keys {}=N", gap.key));
    need(
        gap.remedy == kWeightType && given.text("weights").empty(),
        R"(the nearest type, as plan's --weights or as in --model-keys 'quantization_config={"bits": 4}')");
    need(is_of_size && given.text("model_parameters").empty(), "its size as --model-parameters");
    need(gap.remedy == kParametersAndCache && has_cache && given.text("model_cache_bytes").empty(),
         "a token's cache as --model-cache-bytes");
    if (is_met) continue;
    causes.push_back(gap.what);
    if (is_of_size && !gap.key.empty()) removals.push_back(gap.key + "=null");
  }
  if (causes.empty()) return;
  throw Error(fmt::format("{}: {}. Give {}.{}", name, join(causes, "; "), join(flags, ", and "),
                          removals.empty() ? ""
                                           : " To plan without those keys, give --model-keys " +
                                                 shell_quoted(join(removals, ";")) + "."));
}

}  // namespace

Transformer CaseReader::model(const std::string& name, bool has_cache) const {
  Transformer model = read_transformer(name, changes_in(text("model_keys")));
  check_gaps(name, model.gaps, *this, has_cache);
  for (const ConfigGap& gap : model.gaps) {
    if (gap.remedy == ConfigGap::Remedy::kWeightType) model.quantisation = {};
    model.warnings.push_back(fmt::format("{}: {}, so the flags stand in for it.", name, gap.what));
  }
  model.token_cache_bytes = maybe("model_cache_bytes").value_or(0);
  if (const auto count = large_count("model_parameters"); count && !model.resize_to(*count))
    throw Error(fmt::format(
        "{}: no width of its feed-forward layers gives {} parameters. Check --model-parameters.",
        name, format_count(*count)));
  return model;
}

std::optional<double> CaseReader::large_count(std::string_view column) const {
  const std::string_view cell = text(column);
  if (cell.empty()) return std::nullopt;
  double count = 0;
  const std::string unit =
      lower_case(trimmed({std::from_chars(cell.begin(), cell.end(), count).ptr, cell.end()}));
  count *= unit.empty() ? 1 : unit == "m" ? 1e6 : unit == "b" ? 1e9 : unit == "t" ? 1e12 : 0;
  if (count >= 1 && count <= 1e18 && (!unit.empty() || count == std::floor(count))) return count;
  throw Error(fmt::format("{} takes a count such as 2e12, 300B or 2T, and not '{}'.",
                          flag_of(column), cell));
}

}  // namespace ridgeline
