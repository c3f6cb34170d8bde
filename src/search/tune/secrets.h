#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ridgeline {

/// Keeps a job's passwords and tokens out of what is said and stored about it. A secret is known by
/// its name, as in `--api-key X` or `HF_TOKEN=X`, by its place in a URL, or by its form.
class Secrets {
 public:
  static constexpr std::string_view kStandIn = "REDACTED";

  /// Learns those of a command line, and of this process's environment.
  explicit Secrets(std::span<const std::string> command);

  const std::vector<std::string>& command() const { return command_; }
  /// Without those that it has learnt, and any others that the text shows.
  std::string hidden_in(std::string_view text) const;
  /// Without those that it has learnt, and otherwise unchanged.
  std::string known_hidden_in(std::string text) const;

 private:
  std::vector<std::string> command_;
  std::vector<std::string> known_;  // longest first
};

}  // namespace ridgeline
