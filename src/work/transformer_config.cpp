#include <fmt/core.h>

#include <filesystem>
#include <map>

#include "base/embedded.h"
#include "base/text.h"
#include "io/files.h"
#include "io/json_cursor.h"
#include "ridgeline/error.h"
#include "work/transformer.h"

namespace ridgeline {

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
  constexpr double kMostLayers = 1000;
  const std::string text = std::string(config) + std::string(scan::kPadding, '\0');
  JsonCursor json({text.data(), text.size() - scan::kPadding});
  std::map<std::string_view, std::string_view> fields;
  std::map<std::string_view, std::string_view> of_text_model;  // of a multimodal one
  json.members([&](std::string_view key) {
    key == "text_config"
        ? json.members([&](std::string_view inner) { of_text_model[inner] = json.value(); })
        : void(fields[key] = json.value());
  });
  if (!json.good()) throw Error(source + ": it is not JSON. Give a model's config.json.");
  for (const auto& [key, value] : of_text_model) fields[key] = value;

  const auto size = [&](Words keys, double otherwise = 0) {
    for (const std::string_view key : keys) {
      if (const std::optional<int64_t> number =
              fields[key].empty() ? std::nullopt : parse_scaled(fields[key]);
          number > 0)
        return static_cast<double>(*number);
    }
    if (otherwise > 0) return otherwise;
    throw Error(fmt::format("{}: it has no '{}'. Give a transformer's config.json.", source,
                            *keys.begin()));
  };
  if (fields["is_encoder_decoder"] == "true")
    throw Error(source +
                ": models with both an encoder and a decoder are not modelled. Record one with "
                "`ridgeline run`.");
  Transformer model{size({"num_hidden_layers", "n_layer", "n_layers", "num_layers"}),
                    size({"hidden_size", "n_embd", "n_embed", "d_model", "dim"}),
                    size({"num_attention_heads", "n_head", "n_heads"})};
  model.kv_heads = fields["multi_query"] == "true"
                       ? 1
                       : size({"num_key_value_heads", "num_kv_heads"}, model.heads);
  model.head_size = size({"head_dim"}, model.hidden / model.heads);
  model.ffn = size({"moe_intermediate_size", "intermediate_size", "n_inner", "ffn_dim",
                    "ffn_hidden_size", "hidden_dim"},
                   4 * model.hidden);
  model.vocabulary = size({"vocab_size"}, 1);
  model.experts = size({"num_local_experts", "num_experts", "n_routed_experts"}, 1);
  model.active_experts = size({"num_experts_per_tok"}, 1);
  model.is_gated = fields["hidden_act"] == "silu" || fields["model_type"].starts_with("gemma");
  model.is_causal = !contains_any(fields["model_type"], {"bert", "vit", "electra"});
  model.spells_out_gelu =
      fields["activation_function"] == "gelu_new" || fields["hidden_act"] == "gelu_new";
  model.ties_embeddings = fields["tie_word_embeddings"].empty()
                              ? !model.is_gated
                              : fields["tie_word_embeddings"] == "true";
  if (is_one_of(fields["model_type"], {"gpt_oss", "gemma2"}))
    model.window = size({"sliding_window"}, 4096);
  const std::string_view method = fields["quantization_config"];
  model.expert_weights = contains(method, "fp4")                 ? Dtype::kFp4
                         : contains_any(method, {"awq", "gptq"}) ? Dtype::kInt4
                         : contains(method, "fp8")               ? Dtype::kFp8
                                                                 : Dtype::kUnknown;
  if (!contains(method, "mxfp4")) model.weights = model.expert_weights;
  if (model.layers > kMostLayers)
    throw Error(fmt::format("{}: a model may have up to {} layers.", source, kMostLayers));
  return model;
}

}  // namespace ridgeline
