#include "job/transformer/module_names.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include "base/text.h"

namespace ridgeline {
namespace {

/// Families differ in what they wrap around the layers.
std::string unwrapped(std::string_view name) {
  for (size_t before = 0; before != name.size();) {
    before = name.size();
    for (const char* wrapper :
         {"model.", "language_model.", "thinker.", "backbone.", "transformer.", "decoder."})
      name = without_prefix(name, wrapper);
  }
  return name.starts_with("h.") ? fmt::format("layers{}", name.substr(1)) : std::string(name);
}

std::string prefix_expected_by(std::string_view expression) {
  const size_t place = expression.find("language_model");
  if (place == std::string_view::npos)
    return contains(expression, "backbone") ? "backbone." : "model.";
  return contains(expression.substr(0, place), "model") ? "model.language_model."
                                                        : "language_model.model.";
}

}  // namespace

std::vector<std::string> module_names(std::string_view type, const Transformer& model, size_t layer,
                                      Matrix matrix) {
  const Transformer::Layer kind = model.layer(layer);
  const auto names = [&](Words holders, Words modules) {
    std::vector<std::string> found;
    for (const std::string_view holder : holders) {
      for (const std::string_view module : modules)
        found.push_back(fmt::format("layers.{}.{}.{}", layer, holder, module));
    }
    return found;
  };
  const auto in_feed = [&](Words modules) {
    return names({"mlp", "block_sparse_moe", "feed_forward", "ffn", "mixer", "moe"}, modules);
  };
  if (matrix == Matrix::kUp || matrix == Matrix::kDown) {
    if (kind.feed != Transformer::Feed::kDense) return {};
    return matrix == Matrix::kUp ? in_feed({"up_proj", "gate_up_proj", "fc1"})
                                 : in_feed({"down_proj", "fc2"});
  }
  // Gemma's "mlp" is the dense layer beside its experts, and does not hold them.
  const bool is_gemma = type.starts_with("gemma");
  if (matrix == Matrix::kSharedExperts) {
    if (kind.feed != Transformer::Feed::kExperts) return {};
    return is_gemma ? names({"mlp"}, {"up_proj"})
                    : in_feed({"shared_expert.up_proj", "shared_experts.up_proj"});
  }
  if (matrix == Matrix::kExperts) {
    if (kind.feed != Transformer::Feed::kExperts) return {};
    return is_gemma ? names({"experts", "moe.experts"}, {"0.up_proj", "gate_up_proj"})
                    : in_feed({"experts.0.up_proj", "experts.0.w1", "experts.gate_up_proj"});
  }
  const bool is_input = matrix == Matrix::kMixerInput;
  switch (kind.mixer) {
    case Transformer::Mixer::kAbsent: return {};
    case Transformer::Mixer::kCompressed:
      return is_input ? names({"attn", "self_attn"}, {"wq_b", "q_b_proj"})
                      : names({"attn", "self_attn"}, {"wo_b", "o_b_proj"});
    case Transformer::Mixer::kRecurrence: {
      const Words holders{"linear_attn", "mixer", "mamba", "self_attn"};
      return is_input ? names(holders, {"in_proj", "in_proj_qkv", "in_proj_qkvz", "q_proj"})
                      : names(holders, {"out_proj", "o_proj"});
    }
    default:
      return is_input ? names({"self_attn", "mixer"}, {"q_proj", "qkv_proj", "q_b_proj"})
                      : names({"self_attn", "mixer"}, {"o_proj"});
  }
}

bool ModuleFormats::add(std::string_view entry, WeightFormat format) {
  constexpr size_t kLongestExpression = 1000;
  if (!entry.starts_with("re:")) {
    const std::string name = unwrapped(entry);
    contains_any(name, {"*", "?", "["}) ? void(globs_.emplace_back(name, format))
                                        : void(runs_.try_emplace(name, format));
    return true;
  }
  if (entry.size() > kLongestExpression) return false;
  try {
    expressions_.push_back(
        {std::regex(std::string(entry.substr(3))), prefix_expected_by(entry), format});
  } catch (const std::regex_error&) {
    return false;
  }
  return true;
}

std::optional<WeightFormat> ModuleFormats::find(const std::vector<std::string>& names) const {
  for (const std::string& name : names) {
    if (const std::optional<WeightFormat> format = find(name)) return format;
  }
  return std::nullopt;
}

std::optional<WeightFormat> ModuleFormats::find(const std::string& name) const {
  const std::vector<std::string_view> parts = split(name, '.');
  for (auto last = parts.end(); last-- != parts.begin() && !runs_.empty();) {
    for (auto first = parts.begin(); first <= last; ++first) {
      if (const auto found = runs_.find({first->begin(), last->end()}); found != runs_.end())
        return found->second;
    }
  }
  for (const auto& [glob, format] : globs_) {
    // A glob that opens with a wildcard may count on a wrapper, as "*.layers.0.*" does.
    const std::string whole = glob.starts_with('*') ? "model." + name : name;
    if (fnmatch(glob.c_str(), whole.c_str(), 0) == 0 ||
        fnmatch((glob + ".*").c_str(), whole.c_str(), 0) == 0)
      return format;
  }
  for (const auto& [pattern, prefix, format] : expressions_) {
    if (std::regex_search(name.starts_with("layers.") ? prefix + name : name, pattern,
                          std::regex_constants::match_continuous))
      return format;
  }
  return std::nullopt;
}

}  // namespace ridgeline
