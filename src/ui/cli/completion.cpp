#include "ui/cli/completion.h"

#include <fmt/core.h>

#include "base/text.h"
#include "predict/fixes/fix.h"
#include "ridgeline/error.h"

namespace ridgeline::cli {
namespace {

std::vector<std::string> names_of(const std::vector<CommandWords>& commands) {
  std::vector<std::string> names;
  for (const CommandWords& command : commands) names.push_back(command.name);
  return names;
}

/// The flags whose values are from a list.
std::vector<CommandWords> listed_values() {
  std::vector<std::string> fixes;
  for (const Fix* fix : all_fixes()) fixes.emplace_back(fix->id);
  std::vector<std::string> names;
  for (const Gpu& gpu : gpus()) names.push_back(gpu.name);
  return {{"apply", fixes},
          {"skip", fixes},
          {"gpu", names},
          {"on", names},
          {"kind", {"prefill", "decode", "mixed"}}};
}

std::string for_bash(const std::vector<CommandWords>& commands) {
  std::string script =
      "_ridgeline() {\n  local word=${COMP_WORDS[COMP_CWORD]} choices= head=\n  case "
      "${COMP_WORDS[COMP_CWORD-1]} in\n";
  for (const auto& [flag, values] : listed_values())
    script += fmt::format("    --{}) choices='{}' head=${{word%\"${{word##*,}}\"}} ;;\n", flag,
                          join(values, " "));
  script += "    *) [[ $word == -* ]] && case ${COMP_WORDS[1]} in\n";
  for (const auto& [name, flags] : commands)
    script += fmt::format("      {}) choices='{}' ;;\n", name, join(flags, " "));
  return script +
         fmt::format("    esac ;;\n  esac\n  ((COMP_CWORD == 1)) && choices='{}'\n",
                     join(names_of(commands), " ")) +
         "  COMPREPLY=($(compgen -P \"$head\" -W \"$choices\" -- "
         "\"${word#\"$head\"}\"))\n}\ncomplete -o default -F _ridgeline ridgeline\n";
}

std::string for_fish(const std::vector<CommandWords>& commands) {
  std::string script = fmt::format("complete -c ridgeline -f -n __fish_use_subcommand -a '{}'\n",
                                   join(names_of(commands), " "));
  const std::vector<CommandWords> listed = listed_values();
  for (const auto& [name, flags] : commands) {
    for (const std::string& flag : flags) {
      script += fmt::format("complete -c ridgeline -n '__fish_seen_subcommand_from {}' -l {}", name,
                            flag.substr(2));
      for (const auto& [key, values] : listed)
        script += flag == "--" + key ? " -x -a '" + join(values, " ") + "'" : "";
      script += "\n";
    }
  }
  return script;
}

}  // namespace

std::string completion_script(const std::string& shell, const std::vector<CommandWords>& commands) {
  if (shell == "fish") return for_fish(commands);
  return (shell == "zsh" ? "autoload -U +X bashcompinit && bashcompinit\n" : "") +
         for_bash(commands);
}

void check_spelling(const std::vector<std::string>& words,
                    const std::vector<CommandWords>& commands) {
  if (words.empty() || words[0].starts_with('-')) return;
  const auto command = std::find_if(commands.begin(), commands.end(),
                                    [&](const CommandWords& one) { return one.name == words[0]; });
  if (command == commands.end()) {
    const std::string nearest = did_you_mean(words[0], names_of(commands));
    throw Error(
        fmt::format("there is no command '{}'.{} See --help.", words[0],
                    nearest.empty() ? " To read a trace, use `ridgeline report PATH`." : nearest));
  }
  for (const std::string& word : words) {
    if (word == "--") return;
    const std::string flag = word.substr(0, word.find('='));
    if (flag.starts_with("--") &&
        std::find(command->flags.begin(), command->flags.end(), flag) == command->flags.end())
      throw Error(fmt::format("{} has no flag {}.{} See --help.", command->name, flag,
                              did_you_mean(flag, command->flags)));
  }
}

}  // namespace ridgeline::cli
