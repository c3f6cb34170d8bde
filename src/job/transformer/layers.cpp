// Which of a model's layers attend, slide a window or recur, and which have experts.

#include <fmt/core.h>

#include <cmath>
#include <set>

#include "job/transformer/keys.h"

namespace ridgeline {
namespace {

using Mixer = Transformer::Mixer;
using Feed = Transformer::Feed;

Transformer::Recurrence recurrence_in(const ConfigKeys& keys, const Transformer& model) {
  if (const auto heads = keys.size({"linear_num_value_heads", "linear_num_heads"})) {
    const double key_size = keys.size({"linear_key_head_dim", "linear_head_dim"}).value_or(128);
    const double width = *heads * keys.size({"linear_value_head_dim"}).value_or(key_size);
    const double key_width = keys.size({"linear_num_key_heads"}).value_or(*heads) * key_size;
    return {2 * (key_width + width + *heads), width, width * key_size};
  }
  const std::optional<double> state = keys.size({"mamba_d_state", "ssm_state_size"});
  if (!state) {  // plain linear attention, with a gate
    const double width = model.heads * model.head_size;
    return {4 * width, width, width * model.head_size};
  }
  const double heads = keys.size({"mamba_num_heads", "mamba_n_heads"}).value_or(0);
  const double width = heads > 0
                           ? heads * keys.size({"mamba_head_dim", "mamba_d_head"}).value_or(64)
                           : keys.size({"mamba_expand"}).value_or(2) * model.hidden;
  const double groups = keys.size({"mamba_n_groups", "n_groups"}).value_or(1);
  // The first Mamba has no heads, and finds its time steps through a bottleneck.
  const double steps =
      heads > 0 ? heads : 2 * keys.size({"mamba_dt_rank"}).value_or(0) * width / model.hidden;
  return {2 * width + 2 * groups * *state + steps, width, width * *state};
}

class LayerReader {
 public:
  LayerReader(const ConfigKeys& keys, const Transformer& model)
      : keys_(keys),
        model_(model),
        type_(keys.text({"model_type"})),
        kinds_(keys.list({"layer_types", "layers_block_type"})),
        feeds_(keys.list({"mlp_layer_types"})) {
    for (const char letter : keys.text({"hybrid_override_pattern"}))
      kinds_.emplace_back(letter == 'M'   ? "mamba"
                          : letter == '*' ? "attention"
                          : letter == 'E' ? "moe"
                                          : "mlp");
  }

  Transformer::Layer layer(size_t number) {
    if (number >= kinds_.size()) return {mixer_by_rule(number), feed(number)};
    const std::string& kind = kinds_[number];
    if (kind == "mlp" || kind == "moe")
      return {Mixer::kAbsent, kind == "moe" ? Feed::kExperts : Feed::kDense};
    // Each of Nemotron-H's layers is half of another model's.
    return {mixer_named(kind), type_ == "nemotron_h" ? Feed::kAbsent : feed(number)};
  }

  std::set<std::string> unknown_kinds;

 private:
  Mixer sliding_if(bool slides) const {
    return slides && model_.window > 0 ? Mixer::kWindow : Mixer::kAttention;
  }

  Mixer mixer_named(const std::string& kind) {
    if (is_one_of(kind, {"linear_attention", "mamba"})) return Mixer::kRecurrence;
    const bool slides = is_one_of(kind, {"sliding_attention", "chunked_attention"});
    if (!slides && !is_one_of(kind, {"full_attention", "attention", "indexed_attention"}))
      unknown_kinds.insert(kind);
    return sliding_if(slides);
  }

  bool lists(std::string_view key, size_t number) const {
    return std::ranges::count(keys_.list({key}), std::to_string(number)) > 0;
  }
  /// Whether it is the one in each period, which is the last unless an offset says otherwise.
  bool is_in_turn(size_t number, double period, std::string_view offset_key = "") const {
    return std::fmod(static_cast<double>(number), period) ==
           (keys_.has({offset_key}) ? keys_.size({offset_key}).value_or(0) : period - 1);
  }

  /// Configs from before `layer_types` leave the pattern to the family's code.
  Mixer mixer_by_rule(size_t number) const {
    const auto recurrent_unless = [](bool attends) {
      return attends ? Mixer::kAttention : Mixer::kRecurrence;
    };
    if (const auto period = keys_.size({"full_attention_interval", "attn_layer_period"}))
      return recurrent_unless(is_in_turn(number, *period, "attn_layer_offset"));
    if (keys_.has({"mamba_d_state"})) return recurrent_unless(lists("attn_layer_indices", number));
    if (const std::vector<std::string> types = keys_.list({"attn_type_list"});
        number < types.size())
      return recurrent_unless(types[number] != "0");
    const double usual = is_one_of(type_, {"gpt_oss", "gemma2"})                 ? 2
                         : type_.starts_with("gemma3")                           ? 6
                         : contains_any(type_, {"llama4", "cohere2", "exaone4"}) ? 4
                                                                                 : 0;
    const double period = keys_.size({"sliding_window_pattern"}).value_or(usual);
    if (period > 0) return sliding_if(!is_in_turn(number, period));
    return sliding_if(static_cast<double>(number) >= keys_.size({"max_window_layers"}).value_or(0));
  }

  Feed feed(size_t number) const {
    if (model_.experts <= 1) return Feed::kDense;
    if (number < feeds_.size()) return feeds_[number] == "dense" ? Feed::kDense : Feed::kExperts;
    const double first = keys_.size({"first_k_dense_replace", "moe_layer_start_index"}).value_or(0);
    const double period =
        keys_.size({"decoder_sparse_step", "interleave_moe_layer_step", "expert_layer_period"})
            .value_or(1);
    const bool routes = keys_.has({"moe_layers"})
                            ? lists("moe_layers", number)
                            : static_cast<double>(number) >= first &&
                                  is_in_turn(number, period, "expert_layer_offset") &&
                                  !lists("mlp_only_layers", number);
    return routes ? Feed::kExperts : Feed::kDense;
  }

  const ConfigKeys& keys_;
  const Transformer& model_;
  std::string_view type_;
  std::vector<std::string> kinds_;
  std::vector<std::string> feeds_;
};

}  // namespace

void read_layers(const ConfigKeys& keys, Transformer& model) {
  if (keys.text({"use_sliding_window"}) != "false")
    model.window = keys.size({"sliding_window", "attention_chunk_size"}).value_or(0);
  model.recurrence = recurrence_in(keys, model);
  LayerReader reader(keys, model);
  model.pattern.clear();
  for (size_t number = 0; number < static_cast<size_t>(model.layers); ++number)
    model.pattern.push_back(reader.layer(number));
  for (const std::string& kind : reader.unknown_kinds)
    model.warnings.push_back(
        fmt::format("its '{}' layers are not modelled, and are taken for full attention", kind));
}

}  // namespace ridgeline
