// Each method of quantisation has its own words for the same three things: a format for most
// matrices, lists of modules with other formats, and a list of those that are left wide.

#include <fmt/core.h>

#include "base/io/json_cursor.h"
#include "job/transformer/keys.h"
#include "job/transformer/module_names.h"

namespace ridgeline {
namespace {

/// A group of weights shares a scale: a byte for floats, and with its zero two and a half for
/// integers. With 8 bits the groups are too large to matter.
WeightFormat format_with(double bits, bool is_float, bool narrows_inputs,
                         std::optional<double> group = {}) {
  if (bits <= 0 || bits > 8) return {};
  const double scale_bytes = bits == 8  ? 0
                             : is_float ? 1 / group.value_or(16)
                                        : 2.5 / group.value_or(128);
  const bool is_byte = bits > 4;
  return {
      is_float ? (is_byte ? Dtype::kFp8 : Dtype::kFp4) : (is_byte ? Dtype::kInt8 : Dtype::kInt4),
      bits / 8 + scale_bytes, narrows_inputs};
}

/// As compressed-tensors and ModelOpt describe a group of layers.
WeightFormat format_of_group(const ConfigKeys& group) {
  const ConfigKeys weights = group.object({"weights"});
  return format_with(weights.size({"num_bits"}).value_or(0), weights.text({"type"}) == "float",
                     group.has({"input_activations"}), weights.size({"group_size"}));
}

WeightFormat format_of_quark(const ConfigKeys& layer) {
  const ConfigKeys weight = layer.object({"weight"});
  const WeightFormat named = format_named(weight.text({"dtype"}));
  if (!named) return {};
  return format_with(8 * element_bytes(named.dtype),
                     named.dtype == Dtype::kFp4 || named.dtype == Dtype::kFp8,
                     layer.has({"input_tensors"}), weight.size({"group_size"}));
}

WeightFormat format_of_bitsandbytes(const ConfigKeys& method) {
  if (!method.is_true({"load_in_4bit"})) return format_with(8, false, false);
  // Each 64 weights have a scale of four bytes, or of one if that is quantised too.
  return {Dtype::kInt4, 0.5 + (method.is_true({"bnb_4bit_use_double_quant"}) ? 1 : 4) / 64.0};
}

class QuantisationReader {
 public:
  QuantisationReader(const ConfigKeys& keys, Transformer& model)
      : keys_(keys), model_(model), type_(keys.text({"model_type"})) {}

  /// Of two descriptions, the first has the say.
  void read(const ConfigKeys& method) {
    if (method.all().empty()) return;
    if (name_.empty()) name_ = lower_case(method.text({"quant_method", "quant_algo"}));

    // ModelOpt may have started from an fp8 checkpoint.
    if (name_ == "fp8" && method.has({"quantized_layers"})) untouched_ = format_named(name_);
    read_left_out(method);
    read_listed(method);
    if (!usual_) usual_ = usual_format(method);
    const ConfigKeys cache = method.object({"kv_cache_scheme"});
    model_.quantisation.has_fp8_cache |=
        cache.size({"num_bits"}) == 8 ||
        format_named(method.text({"kv_cache_quant_algo", "kv_cache_scheme"})).dtype == Dtype::kFp8;
  }

  void finish() {
    Quantisation& found = model_.quantisation;
    if (!usual_ && !lists_formats_) {
      if (!name_.empty()) refuse(fmt::format("its quantisation, '{}', is not modelled", name_));
      return;
    }
    found.layers.assign(static_cast<size_t>(model_.layers), {});
    std::vector<std::pair<WeightFormat, double>> counts;
    for (size_t layer = 0; layer < found.layers.size(); ++layer) {
      for (const Matrix matrix : {Matrix::kMixerInput, Matrix::kMixerOutput, Matrix::kUp,
                                  Matrix::kDown, Matrix::kSharedExperts, Matrix::kExperts}) {
        const WeightFormat format = found.layers[layer][matrix] = format_of(layer, matrix);
        if (!format) continue;
        auto count = std::ranges::find(counts, format, &std::pair<WeightFormat, double>::first);
        if (count == counts.end()) count = counts.insert(count, {format, 0});
        count->second += rough_width(matrix);
      }
    }
    if (counts.empty()) return refuse("its quantisation's lists name no layer that is known");
    found.main = std::ranges::max(counts, {}, &std::pair<WeightFormat, double>::second).first;
    const std::vector<std::string> head{"lm_head", "head"};
    if (!model_.ties_embeddings && !left_out_.find(head))
      found.head = listed_.find(head).value_or(quantises_head_ ? usual_ : WeightFormat());
  }

 private:
  void refuse(std::string what) {
    model_.gaps.push_back({std::move(what), "quantization_config", ConfigGap::Remedy::kWeightType});
  }

  void add(ModuleFormats& list, const std::string& entry, WeightFormat format) {
    if (!list.add(unescape(entry).text, format))
      refuse(fmt::format("its quantisation's pattern '{:.60}' cannot be read", entry));
    lists_formats_ = lists_formats_ || format;
  }

  void read_left_out(const ConfigKeys& method) {
    for (const char* key : {"ignore", "exclude_modules", "exclude", "modules_to_not_convert",
                            "ignored_layers", "llm_int8_skip_modules", "skip_modules"}) {
      for (const std::string& entry : method.list({key})) add(left_out_, entry, {});
    }
  }

  void read_listed(const ConfigKeys& method) {
    const auto each_in = [&](Words key, auto take) {
      const ConfigKeys entries = method.object(key);
      for (const auto& [entry, value] : entries.all()) take(entry, ConfigKeys(value));
    };
    const auto integers = [&](const ConfigKeys& own) {
      return format_with(own.size({"bits"}).value_or(method.size({"bits"}).value_or(0)), false,
                         false, own.size({"group_size"}));
    };
    each_in({"quantized_layers"}, [&](const std::string& entry, const ConfigKeys& own) {
      const WeightFormat format = format_named(own.text({"quant_algo"}));
      if (!format && model_.gaps.empty())
        refuse(fmt::format("its quantisation, '{}', is not modelled", own.text({"quant_algo"})));
      add(listed_, entry, format);
    });
    each_in({"config_groups"}, [&](const std::string&, const ConfigKeys& group) {
      const std::vector<std::string> targets = group.list({"targets"});
      for (const std::string& entry : targets) add(listed_, entry, format_of_group(group));
      if (!usual_ && (targets.empty() || std::ranges::count(targets, "Linear") > 0))
        usual_ = format_of_group(group);
    });
    each_in({"layer_quant_config"}, [&](const std::string& entry, const ConfigKeys& own) {
      add(listed_, entry, format_of_quark(own));
    });
    each_in({"extra_config"}, [&](const std::string& entry, const ConfigKeys& own) {
      add(listed_, contains(entry, ".*") ? "re:" + entry : entry, integers(own));
    });
    // GPTQ's are expressions, after a sign that says whether they are quantised.
    each_in({"dynamic"}, [&](const std::string& entry, const ConfigKeys& own) {
      entry.starts_with("-:")
          ? add(left_out_, "re:" + entry.substr(2), {})
          : add(listed_, fmt::format("re:{}", without_prefix(entry, "+:")), integers(own));
    });
    if (method.has({"modules_in_block_to_quantize"}))
      refuse("its quantisation's 'modules_in_block_to_quantize' is not modelled");
    quantises_head_ = quantises_head_ || method.is_true({"lm_head"});
  }

  static WeightFormat usual_format(const ConfigKeys& method) {
    if (method.is_true({"load_in_4bit"}) || method.is_true({"load_in_8bit"}))
      return format_of_bitsandbytes(method);
    if (method.has({"config_groups"})) return {};
    if (method.has({"global_quant_config"}))
      return format_of_quark(method.object({"global_quant_config"}));
    const ConfigKeys hqq = method.object({"quant_config"}).object({"weight_quant_params"});
    if (const auto bits = hqq.size({"nbits"}))
      return format_with(*bits, false, false, hqq.size({"group_size"}));
    if (const auto bits = method.size({"bits", "w_bit"}))
      return format_with(*bits, contains(method.text({"data_type"}), "fp"), false,
                         method.size({"group_size", "q_group_size"}));
    const std::string_view name = method.text({"quant_algo", "qformat_weight", "quant_method"});
    return format_named(is_one_of(name, {"awq", "hqq"}) ? "int4" : name);
  }

  WeightFormat format_of(size_t layer, Matrix matrix) const {
    const std::vector<std::string> names = module_names(type_, model_, layer, matrix);
    if (names.empty()) return {};
    if (left_out_.find(names)) return untouched_;
    if (const std::optional<WeightFormat> own = listed_.find(names)) return *own;
    if (matrix != Matrix::kExperts)
      return name_ == "mxfp4" && model_.experts > 1 ? WeightFormat() : usual_;
    // DeepSeek's fp4 experts lie in an fp8 checkpoint.
    return keys_.text({"expert_dtype"}) == "fp4" ? format_named("mxfp4") : usual_;
  }

  /// Its parameters, over the model's width.
  double rough_width(Matrix matrix) const {
    switch (matrix) {
      case Matrix::kUp:
      case Matrix::kDown: return 1.5 * model_.ffn;
      case Matrix::kSharedExperts: return 3 * model_.shared_ffn;
      case Matrix::kExperts: return 3 * model_.experts * model_.expert_ffn;
      default: return model_.heads * model_.head_size;
    }
  }

  const ConfigKeys& keys_;
  Transformer& model_;
  std::string_view type_;
  std::string name_;
  WeightFormat usual_;
  WeightFormat untouched_;  // of what is left out
  ModuleFormats listed_;
  ModuleFormats left_out_;
  bool lists_formats_ = false;
  bool quantises_head_ = false;
};

}  // namespace

WeightFormat format_named(std::string_view name) {
  const std::string lower = lower_case(name);
  const double bits = contains_any(lower, {"fp4", "int4", "w4"})   ? 4
                      : contains_any(lower, {"fp8", "int8", "w8"}) ? 8
                                                                   : 0;
  const bool is_mx = contains(lower, "mxfp4");
  const bool is_packed = is_mx || contains_any(lower, {"a16", "awq", "int4", "_wo"});
  return format_with(bits, contains(lower, bits == 4 ? "fp4" : "fp8"), !is_packed,
                     is_mx ? std::optional(32.0) : std::nullopt);
}

void read_quantisation(const ConfigKeys& keys, std::string_view side_file, Transformer& model) {
  ConfigKeys own = keys.object({"quantization_config", "compression_config", "quantization"});
  ConfigKeys beside(side_file);
  if (!side_file.empty() && !beside.is_json())
    model.gaps.push_back({"the file of its quantisation, beside it, is not JSON",
                          "quantization_config", ConfigGap::Remedy::kWeightType});
  QuantisationReader reader(keys, model);
  for (ConfigKeys* method : {&own, &beside}) {
    method->lift("quantization");
    reader.read(*method);
  }
  reader.finish();
}

}  // namespace ridgeline
