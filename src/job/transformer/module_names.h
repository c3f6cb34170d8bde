#pragma once

#include <optional>
#include <regex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "job/transformer/transformer.h"

namespace ridgeline {

/// What a checkpoint of this `model_type` may call a matrix of a layer, as "layers.3.mlp.up_proj".
/// Where several modules make up the matrix, the largest stands for all. Empty if the layer has
/// none.
std::vector<std::string> module_names(std::string_view type, const Transformer& model, size_t layer,
                                      Matrix matrix);

/// Formats for the modules that a quantisation's lists pick out. An entry is a run of a name's
/// parts such as "mlp.gate", a glob, or after "re:" a regular expression. It also picks out all
/// that lies within what it names.
class ModuleFormats {
 public:
  /// False for an expression that cannot be used.
  bool add(std::string_view entry, WeightFormat format);
  std::optional<WeightFormat> find(const std::vector<std::string>& names) const;

 private:
  struct Expression {
    std::regex pattern;
    std::string prefix;  // that it expects before a name
    WeightFormat format;
  };
  std::optional<WeightFormat> find(const std::string& name) const;

  std::unordered_map<std::string, WeightFormat> runs_;
  std::vector<std::pair<std::string, WeightFormat>> globs_;
  std::vector<Expression> expressions_;
};

}  // namespace ridgeline
