#pragma once

#include <span>
#include <string>
#include <vector>

namespace ridgeline {

/// Keeps a job's passwords and tokens out of the text that it prints. No rule can tell a secret
/// from a plain word, so every argument and every value in the environment is taken for one.
class Secrets {
 public:
  Secrets(std::span<const std::string> command, const char* const* environment);

  /// With REDACTED in place of each that has six characters or more, and names no file.
  std::string hidden_in(std::string text) const;

 private:
  void learn(std::string_view value);
  /// A job may print one part of a URL, of a JSON object or of a shell's script.
  void learn_parts(std::string_view value);

  std::vector<std::string> values_;  // longest first
};

}  // namespace ridgeline
