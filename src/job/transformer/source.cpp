// Finds a model's config, and the file beside it that says how it is quantised.

#include <fmt/core.h>

#include <filesystem>
#include <map>
#include <mutex>

#include "base/embedded.h"
#include "base/io/files.h"
#include "base/io/process.h"
#include "base/io/scratch.h"
#include "base/text.h"
#include "job/transformer/transformer.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

namespace fs = std::filesystem;

bool is_on_disk(const fs::path& path) {
  std::error_code absent;
  return fs::exists(path, absent);
}

/// "owner/model". A mistyped path into a folder that exists is not sent to the Hub.
bool is_hub_name(const std::string& name) {
  const auto is_word = [](std::string_view part) {
    return !part.empty() && std::isalnum(static_cast<unsigned char>(part[0])) != 0 &&
           lower_case(part).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-") ==
               std::string::npos;
  };
  const std::vector<std::string_view> parts = split(name, '/');
  return parts.size() == 2 && is_word(parts[0]) && is_word(parts[1]) && !name.ends_with(".json") &&
         !is_on_disk(parts[0]);
}

/// The folder in Hugging Face's cache. Its client sees to tokens, mirrors and working offline.
std::string download_configs(const std::string& name) {
  const Scratch scratch;
  const std::string output = scratch.path() + "/output";
  const std::string errors = scratch.path() + "/errors";
  const std::optional<bool> has_run =
      run_program({"hf", "download", name, "--include", "*config.json", "--quiet"}, output, errors);
  if (!has_run)
    throw Error(name +
                ": there is no such file, and a model on the Hub needs the `hf` command. Run `pip "
                "install huggingface_hub`, or give the model's folder.");
  if (*has_run) return std::string(trimmed(read_text(output)));
  const std::string said = read_text(errors);
  const std::vector<std::string_view> lines = split(trimmed(said), '\n');
  const auto cause = std::ranges::find_if(lines.rbegin(), lines.rend(),
                                          [](auto line) { return contains(line, "Error"); });
  throw Error(fmt::format(
      "{}: there is no such file, and `hf download` could not fetch it from the Hub. Check the "
      "name, and for a gated model run `hf auth login`. {}",
      name, cause == lines.rend() ? "" : *cause));
}

/// A table may name one model in every row.
std::string hub_folder(const std::string& name) {
  static std::mutex mutex;
  static std::map<std::string, std::string> folders;
  const std::scoped_lock lock(mutex);
  std::string& folder = folders[name];
  if (folder.empty()) folder = download_configs(name);
  return folder;
}

/// ModelOpt's, GPTQ's or AWQ's. That of "NAME_config.json" is "NAME_hf_quant_config.json".
std::string quantisation_beside(const std::string& path) {
  constexpr std::string_view kConfig = "config.json";
  if (!path.ends_with(kConfig)) return "";
  for (const char* name : {"hf_quant_config.json", "quantize_config.json", "quant_config.json"}) {
    if (const std::string side = path.substr(0, path.size() - kConfig.size()) + name;
        is_on_disk(side))
      return read_text(side);
  }
  return "";
}

Transformer built_in(const std::string& name, const ConfigChanges& changes) {
  std::string wanted = lower_case(name);
  std::replace(wanted.begin(), wanted.end(), '_', '-');
  std::vector<std::string> names;
  for (const embedded::File& file : embedded::model_configs()) {
    if (names.emplace_back(fs::path(file.path).stem()) == wanted)
      return parse_transformer(file.text, wanted, "", changes);
  }
  throw Error(fmt::format(
      "there is no model or file named '{}'.{} Give a config.json, a name on the Hub such as "
      "Qwen/Qwen3-8B, or one of {}.",
      name, did_you_mean(wanted, names), join(names, ", ")));
}

}  // namespace

Transformer read_transformer(const std::string& name_or_path, const ConfigChanges& changes) {
  if (!is_on_disk(name_or_path) && !contains(name_or_path, "/") && !name_or_path.ends_with(".json"))
    return built_in(name_or_path, changes);
  const bool is_on_hub = is_hub_name(name_or_path);
  std::error_code absent;
  const bool is_folder = is_on_hub || fs::is_directory(name_or_path, absent);
  const std::string path =
      (is_on_hub ? hub_folder(name_or_path) : name_or_path) + (is_folder ? "/config.json" : "");
  Transformer model = parse_transformer(read_text(path), is_on_hub ? name_or_path : path,
                                        quantisation_beside(path), changes);
  if (is_folder) model.checkpoint = name_or_path;
  return model;
}

}  // namespace ridgeline
