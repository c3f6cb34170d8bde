#include <fmt/core.h>

#include <filesystem>

#include "base/embedded.h"
#include "base/io/files.h"
#include "job/transformer/keys.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

/// bench/planning/configs.py holds each against the model that Transformers builds.
constexpr std::string_view kCheckedTypes =
    " apertus arcee bamba bert bloom codegen cohere cohere2 deepseek_v2 deepseek_v3 deepseek_v32 "
    "ernie4_5 ernie4_5_moe exaone4 falcon gemma gemma2 gemma3 gemma3_text glm glm4 glm4_moe "
    "glm4_moe_lite glm_moe_dsa gpt2 gpt_bigcode gpt_neox gpt_oss gptj granite granitemoe "
    "granitemoehybrid granitemoeshared internlm3 jamba kimi_linear llama llama4 llama4_text "
    "minicpm3 minimax minimax_m2 ministral3 mistral mixtral mpt nemotron_h olmo olmo2 olmo3 "
    "olmoe opt phi phi3 phimoe qwen2 qwen2_moe qwen3 qwen3_5 qwen3_5_moe qwen3_5_moe_text "
    "qwen3_5_text qwen3_moe qwen3_next roberta seed_oss smollm3 stablelm starcoder2 xlm-roberta ";

/// Keys that change the size or the work of a model, in ways that are not modelled.
constexpr std::string_view kUnmodelledKeys =
    "block_configs compress_rates cross_attention_layers hidden_size_per_layer_input "
    "linear_attn_config mamba_d_ssm moe_latent_size num_kv_shared_layers per_layer_config "
    "zero_expert_num";

bool is_gated(const ConfigKeys& keys) {
  const std::string activation =
      lower_case(keys.text({"hidden_act", "hidden_activation", "mlp_hidden_act"}));
  // Mistral's own layout names no activation.
  const bool is_like_llama =
      activation.empty() && keys.has({"n_kv_heads", "rms_norm_eps", "moe_top_k"});
  return is_one_of(activation, {"silu", "swish"}) || contains(activation, "glu") || is_like_llama ||
         contains(keys.text({"model_type"}), "gemma");
}

void read_attention(const ConfigKeys& keys, Transformer& model) {
  const std::string_view type = keys.text({"model_type"});
  const bool has_one_kv_head =
      keys.is_true({"multi_query"}) && !keys.is_true({"new_decoder_architecture"});
  model.kv_heads =
      has_one_kv_head
          ? 1
          : keys.size({"kv_n_heads", "num_key_value_heads", "num_kv_heads", "n_kv_heads"})
                .value_or(model.heads);
  model.head_size =
      keys.size({"head_dim", "attention_head_dim"}).value_or(model.hidden / model.heads);
  model.gates_attention =
      keys.is_true({"attn_output_gate"}) || contains_any(type, {"qwen3_next", "qwen3_5"});
  model.norms_heads = keys.is_true({"use_qk_norm", "qk_layernorm"}) ||
                      contains_any(type, {"qwen3", "gemma3", "olmo2", "olmo3", "olmoe", "exaone4"});
  const std::optional<double> kv_rank = keys.size({"kv_lora_rank"});
  if (!kv_rank) return;
  const double rope_size = keys.size({"qk_rope_head_dim"}).value_or(0);
  model.head_size = keys.size({"qk_nope_head_dim"}).value_or(model.head_size) + rope_size;
  model.latent = {keys.size({"q_lora_rank"}).value_or(0), *kv_rank, rope_size,
                  keys.size({"v_head_dim"}).value_or(model.head_size - rope_size)};
  if (const auto picked = keys.size({"index_topk"}); picked && model.latent.query_rank > 0)
    model.indexer = {keys.size({"index_n_heads"}).value_or(1),
                     keys.size({"index_head_dim"}).value_or(model.head_size), *picked};
}

void read_feed_forward(const ConfigKeys& keys, Transformer& model) {
  const double ffn =
      keys.size({"intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size", "hidden_dim"})
          .value_or(keys.size({"expansion_ratio"}).value_or(4) * model.hidden);
  model.ffn = keys.size({"intermediate_size_mlp"}).value_or(ffn);
  model.experts =
      keys.size({"num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts"})
          .value_or(1);
  model.expert_ffn = keys.size({"moe_intermediate_size"}).value_or(ffn);
  if (model.experts == 1) return;
  const std::optional<double> active =
      keys.size({"num_experts_per_tok", "num_experts_per_token", "moe_k", "moe_top_k", "moe_topk"});
  if (!active)
    model.warnings.emplace_back("it has no 'num_experts_per_tok', which is taken to be 1");
  model.active_experts = std::min(model.experts, active.value_or(1));
  const double shared =
      keys.size({"n_shared_experts", "num_shared_experts", "moe_num_shared_experts"})
          .value_or(keys.text({"model_type"}).starts_with("llama4") ? 1 : 0);
  model.shared_ffn = keys.size({"shared_expert_intermediate_size", "shared_intermediate_size",
                                "moe_shared_expert_intermediate_size"})
                         .value_or(shared * model.expert_ffn);
}

/// A config may give its length before it is stretched, or after.
double longest_sequence(const ConfigKeys& keys) {
  const double listed = keys.size({"max_position_embeddings", "n_positions"}).value_or(0);
  const ConfigKeys scaling = keys.object({"rope_scaling", "rope_parameters"});
  return std::max(listed, scaling.size({"factor"}).value_or(0) *
                              scaling.size({"original_max_position_embeddings"}).value_or(listed));
}

void note_warnings(const ConfigKeys& keys, Transformer& model) {
  for (const std::string_view key : split(kUnmodelledKeys, ' ')) {
    if (keys.has({key}) && !is_one_of(keys.text({key}), {"0", "[]", "{}"}))
      model.warnings.push_back(fmt::format("its '{}' is not modelled", key));
  }
  const std::string_view type = keys.text({"model_type"});
  if (!type.empty() && !contains(kCheckedTypes, fmt::format(" {} ", type)))
    model.warnings.push_back(fmt::format(
        "models of the type '{}' have not been checked. Its usual keys give {:.3g} billion "
        "parameters: compare that with its card",
        type, model.parameters() / 1e9));
}

}  // namespace

Transformer read_transformer(const std::string& name_or_path) {
  namespace fs = std::filesystem;
  std::error_code absent;
  if (fs::exists(name_or_path, absent) || contains(name_or_path, "/") ||
      name_or_path.ends_with(".json")) {
    const std::string path =
        fs::is_directory(name_or_path, absent) ? name_or_path + "/config.json" : name_or_path;
    return parse_transformer(read_text(path), path);
  }
  std::string wanted = lower_case(name_or_path);
  std::replace(wanted.begin(), wanted.end(), '_', '-');
  std::vector<std::string> names;
  for (const embedded::File& file : embedded::model_configs()) {
    if (names.emplace_back(fs::path(file.path).stem()) == wanted)
      return parse_transformer(file.text, wanted);
  }
  throw Error(
      fmt::format("there is no model or file named '{}'.{} Give a config.json, or one of {}.",
                  name_or_path, did_you_mean(wanted, names), join(names, ", ")));
}

Transformer parse_transformer(std::string_view config, const std::string& source) {
  constexpr double kMaxLayers = 1000;
  constexpr double kGemmaVocabulary = 262'208;  // which Gemma 3's published configs leave out
  ConfigKeys keys(config);
  if (!keys.is_json()) throw Error(source + ": it is not JSON. Give a model's config.json.");
  for (const char* inner : {"text_config", "llm_config", "attn_config", "ffn_config", "moe"})
    keys.lift(inner);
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
  read_feed_forward(keys, model);
  read_layers(keys, model);
  read_quantisation(keys.object({"quantization_config", "compression_config"}), model);
  if (model.is_causal && model.vocabulary == 1)
    model.warnings.emplace_back("it has no 'vocab_size', so its embedding and head are left out");
  note_warnings(keys, model);
  for (std::string& warning : model.warnings) warning = fmt::format("{}: {}.", source, warning);
  return model;
}

}  // namespace ridgeline
