#pragma once

#include <string>
#include <vector>

namespace ridgeline::cli {

struct CommandWords {
  std::string name;
  std::vector<std::string> flags;
};

/// A script for bash, zsh or fish that completes commands, flags, fixes and GPUs.
std::string completion_script(const std::string& shell, const std::vector<CommandWords>& commands);

/// Throws `Error`, with the nearest right word, for a command or a flag that does not exist.
void check_spelling(const std::vector<std::string>& words,
                    const std::vector<CommandWords>& commands);

}  // namespace ridgeline::cli
