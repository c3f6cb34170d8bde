#include <fmt/core.h>

#include "job/transformer/keys.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

bool is_gated(const ConfigKeys& keys) {
  const std::string activation =
      lower_case(keys.text({"hidden_act", "hidden_activation", "mlp_hidden_act"}));
  // Some layouts, as Mistral's own, name no activation.
  const bool is_like_llama =
      activation.empty() &&
      (keys.has({"n_kv_heads", "rms_norm_eps", "moe_top_k"}) ||
       (keys.has({"num_key_value_heads"}) && !keys.has({"activation", "activation_function"})));
  return is_one_of(activation, {"silu", "swish", "situ"}) || contains(activation, "glu") ||
         is_like_llama || contains(keys.text({"model_type"}), "gemma");
}

void read_attention(const ConfigKeys& keys, Transformer& model) {
  const std::string_view type = keys.text({"model_type"});
  const bool has_one_kv_head =
      keys.is_true({"multi_query"}) && !keys.is_true({"new_decoder_architecture"});
  model.kv_heads = has_one_kv_head ? 1
                                   : keys.size({"kv_n_heads", "num_key_value_heads", "num_kv_heads",
                                                "n_kv_heads", "num_attention_groups"})
                                         .value_or(model.heads);
  model.head_size =
      keys.size({"head_dim", "attention_head_dim"}).value_or(model.hidden / model.heads);
  model.gates_attention =
      keys.is_true({"attn_output_gate", "attention_output_gate", "mla_use_output_gate"}) ||
      contains_any(type, {"qwen3_next", "qwen3_5"});
  model.norms_heads =
      keys.is_true({"use_qk_norm", "qk_layernorm"}) ||
      contains_any(type, {"qwen3", "gemma3", "gemma4", "olmo2", "olmo3", "olmoe", "exaone4"});
  model.value_size = keys.size({"v_head_dim"}).value_or(0);
  const double groups = keys.size({"o_groups"}).value_or(1);
  model.latent = {keys.size({"q_lora_rank"}).value_or(0), keys.size({"kv_lora_rank"}).value_or(0),
                  keys.size({"qk_rope_head_dim"}).value_or(0),
                  groups * keys.size({"o_lora_rank"}).value_or(0), groups};
  if (model.latent.kv_rank == 0) return;
  const double key_size = keys.size({"qk_nope_head_dim"}).value_or(model.head_size);
  model.head_size = key_size + model.latent.rope_size;
  if (model.value_size == 0) model.value_size = key_size;
}

/// An indexer picks tokens, or blocks of them.
Transformer::Indexer indexer_in(const ConfigKeys& keys, const Transformer& model) {
  const double blocks = keys.size({"sparse_topk_blocks", "index_topk_blocks"}).value_or(0);
  return {keys.size({"index_n_heads", "sparse_num_index_heads"}).value_or(1),
          keys.size({"index_head_dim", "sparse_index_dim"}).value_or(model.head_size),
          keys.size({"index_topk"})
              .value_or(blocks * keys.size({"sparse_block_size", "index_block_size"}).value_or(1))};
}

void read_feed_forward(const ConfigKeys& keys, Transformer& model) {
  const double ffn =
      keys.size({"intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size", "hidden_dim"})
          .value_or(keys.size({"expansion_ratio"}).value_or(4) * model.hidden);
  model.ffn = keys.size({"intermediate_size_mlp", "dense_intermediate_size"}).value_or(ffn);
  model.experts =
      keys.size({"num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts"})
          .value_or(1);
  model.expert_ffn = keys.size({"moe_intermediate_size", "expert_intermediate_size"}).value_or(ffn);
  if (model.experts == 1) return;
  const std::optional<double> active =
      keys.size({"num_experts_per_tok", "num_experts_per_token", "moe_k", "moe_top_k", "moe_topk",
                 "top_k_experts", "experts_per_token"});
  if (!active)
    model.gaps.push_back({"it does not say how many experts take a token", "num_experts_per_tok"});
  model.active_experts = std::min(model.experts, active.value_or(1));
  const double shared =
      keys.size({"n_shared_experts", "num_shared_experts", "moe_num_shared_experts"})
          .value_or(keys.text({"model_type"}).starts_with("llama4") ? 1 : 0);
  // Gemma keeps its dense layer beside the experts.
  const double beside = keys.is_true({"enable_moe_block"}) ? model.ffn : shared * model.expert_ffn;
  model.shared_ffn = keys.size({"shared_expert_intermediate_size", "shared_intermediate_size",
                                "moe_shared_expert_intermediate_size", "share_expert_dim"})
                         .value_or(beside);
  model.expert_hidden = keys.size({"moe_latent_size", "routed_expert_hidden_size"}).value_or(0);
}

/// Of its blocks, which are nearly all of it.
double vision_parameters(const ConfigKeys& tower) {
  const double hidden = tower.size({"embed_dim", "hidden_size", "vt_hidden_size"}).value_or(0);
  const double ffn = tower.size({"intermediate_size", "vt_intermediate_size"}).value_or(4 * hidden);
  return tower.size({"num_hidden_layers", "depth", "vt_num_hidden_layers"}).value_or(0) * hidden *
         (4 * hidden + (is_gated(tower) ? 3 : 2) * ffn);
}

/// A config may give its length before it is stretched, or after.
double longest_sequence(const ConfigKeys& keys) {
  const double listed =
      keys.size({"max_position_embeddings", "n_positions", "max_seq_len"}).value_or(0);
  const ConfigKeys scaling = keys.object({"rope_scaling", "rope_parameters"});
  // Llama 3's factor is of frequencies, and its length is the stretched one.
  if (scaling.text({"rope_type"}) == "llama3") return listed;
  return std::max(listed, scaling.size({"factor"}).value_or(0) *
                              scaling.size({"original_max_position_embeddings"}).value_or(listed));
}

}  // namespace

Transformer parse_transformer(std::string_view config, const std::string& source,
                              std::string_view quantisation, const ConfigChanges& changes) {
  constexpr double kMaxLayers = 1000;
  constexpr double kGemmaVocabulary = 262'208;  // which Gemma 3's published configs leave out
  ConfigKeys keys(config);
  if (!keys.is_json()) throw Error(source + ": it is not JSON. Give a model's config.json.");
  for (const char* inner : {"thinker_config", "text_config", "llm_config", "language_config",
                            "attn_config", "ffn_config", "moe", "sparse_attention_config"})
    keys.lift(inner);
  keys.change(changes);
  if (keys.is_true({"is_encoder_decoder"}))
    throw Error(source +
                ": models with both an encoder and a decoder are not modelled. Record one with "
                "`ridgeline run`.");
  const auto needed = [&](Words names) {
    if (const std::optional<double> found = keys.size(names)) return std::floor(*found);
    throw Error(fmt::format("{}: it has no '{}'. Give a transformer's config.json.", source,
                            *names.begin()));
  };
  const auto listed = static_cast<double>(keys.list({"layers_block_type"}).size());
  Transformer model{
      listed > 0 ? listed : needed({"num_hidden_layers", "n_layer", "n_layers", "num_layers"}),
      needed({"hidden_size", "n_embd", "n_embed", "d_model", "dim"}),
      needed({"num_attention_heads", "n_head", "n_heads"})};
  if (model.layers > kMaxLayers)
    throw Error(fmt::format("{}: a model may have up to {} layers.", source, kMaxLayers));
  const std::string_view type = keys.text({"model_type"});
  model.vocabulary =
      keys.size({"vocab_size"}).value_or(type.starts_with("gemma3") ? kGemmaVocabulary : 1);
  model.is_gated = is_gated(keys);
  model.is_causal = !contains_any(type, {"bert", "vit", "electra"});
  model.spells_out_gelu = keys.text({"activation_function", "hidden_act"}) == "gelu_new";
  model.ties_embeddings = keys.has({"tie_word_embeddings"})
                              ? keys.is_true({"tie_word_embeddings"})
                              : !model.is_gated || contains_any(type, {"gemma", "cohere"});
  model.positions = longest_sequence(keys);
  read_attention(keys, model);
  model.indexer = indexer_in(keys, model);
  read_feed_forward(keys, model);
  model.layer_embedding = keys.size({"hidden_size_per_layer_input"}).value_or(0);
  model.vision_parameters = vision_parameters(keys.object({"vision_config"}));
  read_layers(keys, model);
  read_quantisation(keys, changes.contains("quantization_config") ? "" : quantisation, model);
  if (model.is_causal && model.vocabulary == 1)
    model.gaps.push_back({"it does not give the size of its vocabulary", "vocab_size"});
  note_unmodelled(keys, model);
  for (std::string& warning : model.warnings) warning = fmt::format("{}: {}.", source, warning);
  return model;
}

}  // namespace ridgeline
