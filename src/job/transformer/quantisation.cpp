#include <fmt/core.h>

#include "base/lists.h"
#include "job/transformer/keys.h"

namespace ridgeline {
namespace {

struct Scheme {
  double bits = 0;  // 0 if unknown
  bool is_float = false;
  bool narrows_inputs = false;
};

/// From a name such as "FP8", "NVFP4", "W4A16_AWQ" or "fp8_e4m3".
Scheme scheme_named(std::string_view given) {
  const std::string name = lower_case(given);
  const double bits = contains_any(name, {"fp4", "int4", "w4"})   ? 4
                      : contains_any(name, {"fp8", "int8", "w8"}) ? 8
                                                                  : 0;
  return {bits, contains(name, bits == 4 ? "fp4" : "fp8"), !contains_any(name, {"a16", "awq"})};
}

/// As compressed-tensors and ModelOpt describe a group of layers.
Scheme scheme_of_group(const ConfigKeys& group) {
  const ConfigKeys weights = group.object({"weights"});
  return {weights.size({"num_bits"}).value_or(0), weights.text({"type"}) == "float",
          group.has({"input_activations"})};
}

Scheme scheme_of(const ConfigKeys& method, Transformer& model) {
  const std::string name = lower_case(method.text({"quant_method"}));
  if (method.is_true({"load_in_4bit"})) return {4};
  if (method.is_true({"load_in_8bit"})) return {8};
  if (const ConfigKeys groups = method.object({"config_groups"}); !groups.all().empty()) {
    const Scheme first = scheme_of_group(ConfigKeys(groups.all().begin()->second));
    if (any_in(groups.all(), [&](const auto& group) {
          return scheme_of_group(ConfigKeys(group.second)).bits != first.bits;
        }))
      model.warnings.emplace_back(
          "its 'config_groups' have unlike widths, and all are taken to be as the first");
    return first;
  }
  if (method.has({"quant_algo"})) return scheme_named(method.text({"quant_algo"}));
  if (const ConfigKeys quark = method.object({"global_quant_config"}); quark.has({"weight"})) {
    Scheme scheme = scheme_named(quark.object({"weight"}).text({"dtype"}));
    scheme.narrows_inputs = quark.has({"input_tensors"});
    return scheme;
  }
  if (name == "hqq")
    return {method.object({"quant_config"})
                .object({"weight_quant_params"})
                .size({"nbits"})
                .value_or(4)};
  if (const auto bits = method.size({"bits", "w_bit"})) return {*bits};
  if (name == "mxfp4") return {4, true};
  return name == "awq" ? Scheme{4} : scheme_named(name);
}

}  // namespace

void read_quantisation(const ConfigKeys& method, Transformer& model) {
  if (method.all().empty()) return;
  const Scheme scheme = scheme_of(method, model);
  const std::string_view name = method.text({"quant_method"});
  if (scheme.bits == 0 || scheme.bits > 8) {
    model.warnings.push_back(fmt::format(
        "its quantisation, '{}', is not modelled, so its weights are taken to have 16 bits", name));
    return;
  }
  const bool is_byte = scheme.bits > 4;
  if (scheme.bits != 4 && scheme.bits != 8)
    model.warnings.push_back(
        fmt::format("its weights of {:g} bits are taken to have {}", scheme.bits, is_byte ? 8 : 4));
  const Dtype type = scheme.is_float ? (is_byte ? Dtype::kFp8 : Dtype::kFp4)
                                     : (is_byte ? Dtype::kInt8 : Dtype::kInt4);
  const bool spares_attention =
      name == "mxfp4" ||
      any_in(method.list({"ignore", "exclude_modules", "exclude", "modules_to_not_convert"}),
             [](const std::string& part) {
               return contains(part, "self_attn") && !contains_any(part, {"norm", "index", "vis"});
             });
  model.quantisation = {spares_attention && model.experts > 1 ? Dtype::kUnknown : type, type,
                        scheme.narrows_inputs};
}

}  // namespace ridgeline
