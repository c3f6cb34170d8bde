#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"
#include "job/transformer/transformer.h"

namespace ridgeline {

/// One object of a model's config. A key that is null is absent. Where several keys are given, they
/// are the names of one thing in different families of model.
class ConfigKeys {
 public:
  explicit ConfigKeys(std::string_view json);

  bool is_json() const { return is_json_; }
  /// Takes an inner object's keys as its own, in place of any of the same name.
  void lift(std::string_view key);
  void change(const ConfigChanges& changes);

  std::string_view text(Words keys) const;
  bool has(Words keys) const { return !text(keys).empty(); }
  bool is_true(Words keys) const { return text(keys) == "true"; }
  /// The first that is a positive number.
  std::optional<double> size(Words keys) const;
  std::vector<std::string> list(Words keys) const;
  ConfigKeys object(Words keys) const { return ConfigKeys(text(keys)); }
  const std::map<std::string, std::string, std::less<>>& all() const { return values_; }
  /// Those that nothing has asked for.
  std::vector<std::string> unread() const;

 private:
  std::map<std::string, std::string, std::less<>> values_;
  mutable std::set<std::string, std::less<>> read_;
  bool is_json_ = false;
};

/// Sets the model's window, recurrence and pattern of layers. Its sizes must be set.
void read_layers(const ConfigKeys& keys, Transformer& model);
/// From its `quantization_config`, or the text of the file beside it. Its layers must be set.
void read_quantisation(const ConfigKeys& keys, std::string_view side_file, Transformer& model);
/// Adds the gaps and warnings for what is left of a config once all else has been read.
void note_unmodelled(const ConfigKeys& keys, Transformer& model);

}  // namespace ridgeline
