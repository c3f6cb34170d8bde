// How a model's layers differ: in their kind of attention, their sizes and their experts.

#include <fmt/core.h>

#include <cmath>
#include <cstdlib>
#include <map>

#include "job/transformer/keys.h"

namespace ridgeline {
namespace {

using Mixer = Transformer::Mixer;
using Feed = Transformer::Feed;

Transformer::Recurrence recurrence_in(const ConfigKeys& keys, const Transformer& model) {
  if (const ConfigKeys kimi = keys.object({"linear_attn_config"}); kimi.has({"num_heads"})) {
    const double size = kimi.size({"head_dim"}).value_or(128);
    const double width = kimi.size({"num_heads"}).value_or(1) * size;
    // Its decay goes through a bottleneck as wide as a head, and so may its gate.
    const double bottleneck = size * (1 + width / model.hidden);
    const double gate = kimi.is_true({"use_full_rank_gate"}) ? width : bottleneck;
    return {3 * width + bottleneck + gate, width, width * size};
  }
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
        feeds_(keys.list({"mlp_layer_types", "moe_layer_freq"})),
        blocks_(keys.list({"block_configs"})) {
    for (const char letter : keys.text({"hybrid_override_pattern"}))
      kinds_.emplace_back(letter == 'M'   ? "mamba"
                          : letter == '*' ? "attention"
                          : letter == 'E' ? "moe"
                                          : "mlp");
  }

  Transformer::Layer layer(size_t number) {
    Transformer::Layer found = kind(number);
    if (found.mixer == Mixer::kCompressed) found.compression = compression(number);
    if (found.mixer != Mixer::kRecurrence) size_attention(number, found);
    if (model_.indexer.keys > 0) index(number, found);
    if (number < blocks_.size()) apply_block(ConfigKeys(blocks_[number]), found);
    return found;
  }

  /// Each key whose value is not modelled, and what that is.
  std::map<std::string, std::string> unknown;

 private:
  Transformer::Layer kind(size_t number) {
    if (model_.latent.output_rank > 0) return {Mixer::kCompressed, feed(number)};
    if (number >= kinds_.size()) return {mixer_by_rule(number), feed(number)};
    const std::string& name = kinds_[number];
    if (name == "mlp" || name == "moe")
      return {Mixer::kAbsent, name == "moe" ? Feed::kExperts : Feed::kDense};
    // Each of Nemotron-H's layers is half of another model's.
    return {mixer_named(name), type_ == "nemotron_h" ? Feed::kAbsent : feed(number)};
  }

  /// Empty if the key is no list, or a shorter one.
  std::string item(std::string_view key, size_t number) const {
    const std::vector<std::string> items = keys_.list({key});
    return number < items.size() ? items[number] : "";
  }

  double compression(size_t number) const {
    if (number < kinds_.size())
      return keys_.object({"compress_rates"}).size({kinds_[number]}).value_or(0);
    return std::max(0.0, std::strtod(item("compress_ratios", number).c_str(), nullptr));
  }

  void size_attention(size_t number, Transformer::Layer& layer) {
    const auto take = [&](const ConfigKeys& own, Words heads, Words kv_heads, Words head_size) {
      layer.heads = own.size(heads).value_or(layer.heads);
      layer.kv_heads = own.size(kv_heads).value_or(layer.kv_heads);
      layer.head_size = own.size(head_size).value_or(layer.head_size);
    };
    const auto take_usual = [&](const ConfigKeys& own) {
      take(own, {"num_attention_heads"}, {"num_key_value_heads", "num_attention_groups"},
           {"head_dim"});
    };
    if (layer.mixer == Mixer::kWindow) {
      // MiMo's code has this default.
      if (type_ == "mimo_v2_flash") layer.kv_heads = 2 * model_.kv_heads;
      take(keys_, {"swa_num_attention_heads", "num_sliding_attention_heads"},
           {"swa_num_key_value_heads"}, {"swa_head_dim"});
      take_usual(keys_.object({"attention_other_setting"}));
    } else {
      take(keys_, {}, {"num_global_key_value_heads"}, {"global_head_dim"});
      layer.ties_values = keys_.is_true({"attention_k_eq_v"});
    }
    const double sharing = keys_.size({"num_kv_shared_layers"}).value_or(0);
    layer.borrows_cache = static_cast<double>(number) >= model_.layers - sharing;
    if (keys_.is_true({"use_double_wide_mlp"}) && layer.borrows_cache) layer.ffn = 2 * model_.ffn;

    const ConfigKeys own = keys_.object({"per_layer_config"})
                               .object({std::to_string(number), fmt::format("{:02}", number)});
    take_usual(own);
    layer.ffn = own.size({"intermediate_size"}).value_or(layer.ffn);
    for (const std::string& key : own.unread()) unknown["per_layer_config"] = key;
  }

  void index(size_t number, Transformer::Layer& layer) const {
    constexpr double kMaxIndexedCompression = 4;
    const bool is_named = number < kinds_.size() && model_.latent.kv_rank == 0;
    layer.is_sparse = layer.mixer == Mixer::kCompressed
                          ? layer.compression > 0 && layer.compression <= kMaxIndexedCompression
                      : is_named ? !is_one_of(kinds_[number], {"full_attention", "attention"})
                                 : item("sparse_attention_freq", number) != "0";
    const double turn = std::max(
        0.0, static_cast<double>(number) + 1 - keys_.size({"index_skip_topk_offset"}).value_or(2));
    const bool is_due = std::fmod(turn, keys_.size({"index_topk_freq"}).value_or(1)) == 0;
    layer.has_indexer =
        layer.is_sparse &&
        (keys_.has({"indexer_types"}) ? item("indexer_types", number) != "shared" : is_due);
  }

  /// A model found by architecture search lists each layer's parts.
  void apply_block(const ConfigKeys& block, Transformer::Layer& layer) {
    constexpr double kFfnMultiple = 256;
    const ConfigKeys attention = block.object({"attention"});
    const ConfigKeys ffn = block.object({"ffn"});
    if (attention.is_true({"no_op"})) layer.mixer = Mixer::kAbsent;
    if (ffn.is_true({"no_op"})) layer.feed = Feed::kAbsent;
    if (const auto group = attention.size({"n_heads_in_group"}))
      layer.kv_heads = model_.heads / *group;
    const double factor = std::strtod(std::string(ffn.text({"ffn_mult"})).c_str(), nullptr);
    layer.ffn = kFfnMultiple * std::ceil(std::floor(2 * factor * model_.hidden / 3) / kFfnMultiple);
    for (const ConfigKeys* part : {&block, &attention, &ffn}) {
      for (const std::string& key : part->unread()) {
        if (part->text({key}) != "false") unknown["block_configs"] = key;
      }
    }
  }

  Mixer sliding_if(bool slides) const {
    return slides && model_.window > 0 ? Mixer::kWindow : Mixer::kAttention;
  }

  Mixer mixer_named(const std::string& kind) {
    if (is_one_of(kind, {"linear_attention", "mamba"})) return Mixer::kRecurrence;
    const bool slides = is_one_of(kind, {"sliding_attention", "chunked_attention"});
    if (!slides && !is_one_of(kind, {"full_attention", "attention", "indexed_attention",
                                     "deepseek_sparse_attention", "minimax_m3_sparse"}))
      unknown["layer_types"] = kind;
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
    // Kimi counts its layers from 1.
    if (const ConfigKeys kimi = keys_.object({"linear_attn_config"}); kimi.has({"kda_layers"}))
      return recurrent_unless(
          std::ranges::count(kimi.list({"kda_layers"}), std::to_string(number + 1)) == 0);
    if (keys_.has({"hybrid_layer_pattern"}))
      return sliding_if(item("hybrid_layer_pattern", number) == "1");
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
    if (number < feeds_.size())
      return is_one_of(feeds_[number], {"dense", "0"}) ? Feed::kDense : Feed::kExperts;
    if (const std::string_view listed = keys_.text({"moe_layers_enum"}); !listed.empty())
      return contains(fmt::format(",{},", listed), fmt::format(",{},", number)) ? Feed::kExperts
                                                                                : Feed::kDense;
    const double first =
        keys_.size({"first_k_dense_replace", "moe_layer_start_index", "num_dense_layers"})
            .value_or(0);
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
  std::vector<std::string> blocks_;
};

}  // namespace

void read_layers(const ConfigKeys& keys, Transformer& model) {
  const double window = keys.size({"sliding_window", "attention_chunk_size"}).value_or(0);
  model.window = keys.text({"use_sliding_window"}) == "false" ? 0 : window;
  model.recurrence = recurrence_in(keys, model);
  LayerReader reader(keys, model);
  model.pattern.clear();
  for (size_t number = 0; number < static_cast<size_t>(model.layers); ++number)
    model.pattern.push_back(reader.layer(number));
  for (const auto& [key, value] : reader.unknown)
    model.gaps.push_back({fmt::format("the '{}' in its '{}' is not modelled", value, key), key,
                          ConfigGap::Remedy::kParametersAndCache});
}

}  // namespace ridgeline
