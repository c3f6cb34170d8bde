#pragma once

#include <fmt/core.h>

#include <string>
#include <vector>

#include "base/text.h"
#include "ridgeline/results/plan.h"
#include "search/plan/engine_rules.h"

namespace ridgeline {

/// A command for a shell. What is not a flag goes into its file of settings, or a closing comment.
class LaunchLine {
 public:
  void variable(std::string_view setting, bool is_wanted = true) {
    if (is_wanted) words_.emplace(words_.begin(), setting);
  }
  void flag(std::string_view words, bool is_wanted = true) {
    if (is_wanted) words_.emplace_back(words);
  }
  void number(std::string_view name, double value) { flag(fmt::format("{} {:.0f}", name, value)); }
  /// Left out if it is 1, as it is by default.
  void size(std::string_view name, double value) {
    if (value > 1) number(name, value);
  }
  void note(std::string_view words, bool is_wanted = true) {
    if (is_wanted) notes_.emplace_back(words);
  }
  /// The flag that names the file of settings.
  void file(std::string_view words, std::string_view name) {
    flag(fmt::format("{} {}", words, name));
    file_ = name;
  }
  /// A line of that file.
  void setting(std::string_view line, bool is_wanted = true) {
    if (is_wanted) settings_.emplace_back(line);
  }

  void write(Engine engine, PlanCase& found) && {
    notes_.insert(notes_.begin(),
                  fmt::format("for {} {}", engine == Engine::kFsdp ? "torch" : engine_name(engine),
                              engine_version(engine)));
    found.launch = join(words_, " ") + "  # " + join(notes_, "; ");
    found.launch_file = std::move(file_);
    found.launch_file_text = join(settings_, "\n");
  }

 private:
  std::vector<std::string> words_;
  std::vector<std::string> notes_;
  std::string file_;
  std::vector<std::string> settings_;
};

inline constexpr std::string_view kOnEachNode =
    "run it on each node, with RANK from 0 and the first node as HOST";

}  // namespace ridgeline
