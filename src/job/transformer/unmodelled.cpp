// Whether a config can be trusted to have been read whole.

#include <fmt/core.h>

#include "base/lists.h"
#include "base/units.h"
#include "job/transformer/keys.h"

namespace ridgeline {
namespace {

/// bench/planning/configs.py holds each against the model that Transformers builds.
constexpr std::string_view kCheckedTypes =
    " apertus arcee bamba bert bloom codegen cohere cohere2 deepseek_ref deepseek_v2 deepseek_v3 "
    "deepseek_v32 deepseek_v4 ernie4_5 ernie4_5_moe exaone4 falcon gemma gemma2 gemma3 gemma3_text "
    "gemma4_text gemma4_unified_text glm glm4 glm4_moe glm4_moe_lite glm_moe_dsa gpt2 gpt_bigcode "
    "gpt_neox gpt_oss gptj granite granitemoe granitemoehybrid granitemoeshared internlm3 jamba "
    "kimi_k2 kimi_linear llama llama4 llama4_text mimo_v2_flash minicpm3 minimax minimax_m2 "
    "minimax_m3 minimax_m3_vl minimax_m3_vl_text ministral3 mistral mixtral mpt nemotron_h olmo "
    "olmo2 olmo3 olmoe opt phi phi3 phimoe qwen2 qwen2_moe qwen3 qwen3_5 qwen3_5_moe "
    "qwen3_5_moe_text qwen3_5_text qwen3_moe qwen3_next qwen3_vl_moe_text qwen3_vl_text roberta "
    "seed_oss smollm3 stablelm starcoder2 xlm-roberta ";

/// It finds that these are miscounted, though no key of theirs shows it.
constexpr std::string_view kMiscountedTypes =
    " big_bird bitnet ctrl electra git minicpm5_moe modernbert-decoder moshi phi4_multimodal "
    "rembert xmod ";

/// Keys that are known to change a model's size or its cache, whatever its type.
constexpr std::string_view kUnmodelledKeys =
    " cross_attention_layers mamba_d_ssm multiple_of zero_expert_num ";

bool lists(std::string_view words, std::string_view word) {
  return !word.empty() && contains(words, fmt::format(" {} ", word));
}

/// By its name, for a type whose keys are not known.
bool looks_structural(std::string_view key) {
  return contains_any(key, {"expert", "moe", "layer", "head", "_dim", "rank", "ffn", "intermediate",
                            "window", "kv_", "mamba", "ssm", "compress", "sparse"}) &&
         !contains_any(key,
                       {"norm",  "_eps",   "bias",        "drop",   "rope",  "rotary",
                        "loss",  "scal",   "init",        "vision", "image", "audio",
                        "video", "mm_",    "project",     "mtp",    "nextn", "rout",
                        "_act",  "pruned", "qk_head_dim", "conv",   "img_",  "max_window_layers"});
}

}  // namespace

void note_unmodelled(const ConfigKeys& keys, Transformer& model) {
  using enum ConfigGap::Remedy;
  const std::string_view type = keys.text({"model_type"});
  const bool is_unchecked = !type.empty() && !lists(kCheckedTypes, type);
  for (const std::string& key : keys.unread()) {
    if (is_one_of(keys.text({key}), {"", "0", "false", "[]", "{}"})) continue;
    if (!lists(kUnmodelledKeys, key) && !(is_unchecked && looks_structural(key))) continue;
    const bool is_of_feeds = contains_any(key, {"expert", "moe", "ffn", "intermediate"});
    model.gaps.push_back({fmt::format("its '{}' is not modelled", key), key,
                          is_of_feeds ? kParameters : kParametersAndCache});
  }
  // These have defaults, which must not stand in for a value that could not be read.
  for (const char* key : {"intermediate_size", "num_key_value_heads", "head_dim"}) {
    if (keys.text({key}).find_first_not_of("-.0123456789") != std::string_view::npos)
      model.gaps.push_back({fmt::format("its '{}' is not one plain number", key), key});
  }
  if (lists(kMiscountedTypes, type))
    model.gaps.push_back(
        {fmt::format("models of the type '{}' are not modelled", type), "", kParameters});
  if (is_unchecked && model.gaps.empty())
    model.warnings.push_back(
        fmt::format("models of the type '{}' have not been checked. Its usual keys give {} billion "
                    "parameters: compare that with its model card",
                    type, format_figure(model.parameters() / 1e9)));
}

}  // namespace ridgeline
