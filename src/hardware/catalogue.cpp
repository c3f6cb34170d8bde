#include "hardware/catalogue.h"

#include <fmt/core.h>

#include <cmath>
#include <filesystem>

#include "base/embedded.h"
#include "base/text.h"
#include "hardware/description.h"
#include "hardware/rates.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words(1);
  for (const char c : lower_case(name)) {
    if (is_digit(c) || (c >= 'a' && c <= 'z')) {
      words.back() += c;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  return words;
}

std::string squeezed(std::string_view name) {
  std::string letters;
  for (const std::string& word : words_of(name)) letters += word;
  return letters;
}

/// "a100" of "NVIDIA A100-SXM4-80GB": the first word with a digit.
std::string model_of(std::string_view name) {
  for (const std::string& word : words_of(name)) {
    if (std::any_of(word.begin(), word.end(), is_digit)) return word;
  }
  return "";
}

bool could_be(const Gpu& gpu, const Device& device) {
  if (device.sms > 0 && device.sms != static_cast<int>(gpu.sms)) return false;
  const std::string model = model_of(device.name);
  if (!model.empty()) return model == model_of(gpu.driver_name);
  // ROCm often gives no name, or "AMD Radeon Graphics".
  return is_amd(gpu) && device.sms > 0 && (device.name.empty() || contains(device.name, "AMD")) &&
         std::abs(device.memory_bytes / memory_bytes(gpu) - 1) < 0.1;
}

/// Lower is better. Without evidence a model means its SXM form with the most memory.
double mismatch(const Gpu& gpu, const Device& device) {
  const bool form_differs =
      contains(lower_case(device.name), "pcie") != contains(lower_case(gpu.name), "pcie");
  const double memory_gap = device.memory_bytes > 0
                                ? std::abs(std::log(memory_bytes(gpu) / device.memory_bytes))
                                : -gpu.tdp_w / 1e4 - gpu.memory_gb / 1e5;
  return memory_gap + (form_differs ? 0.1 : 0);
}

}  // namespace

const std::vector<Gpu>& gpus() {
  static const std::vector<Gpu> catalogue = [] {
    std::vector<Gpu> all;
    for (const embedded::File& file : embedded::gpu_descriptions()) {
      const std::string source(file.path);
      all.push_back(gpu_from(parse_toml_table(file.text, source), source));
    }
    return all;
  }();
  return catalogue;
}

std::optional<Gpu> match_gpu(const Device& device) {
  const Gpu* best = nullptr;
  for (const Gpu& gpu : gpus()) {
    if (!could_be(gpu, device)) continue;
    if (squeezed(gpu.driver_name) == squeezed(device.name)) return gpu;
    if (best == nullptr || mismatch(gpu, device) < mismatch(*best, device)) best = &gpu;
  }
  return best == nullptr ? std::nullopt : std::optional(*best);
}

Gpu find_gpu(const std::string& name_or_file) {
  std::error_code absent;
  if (name_or_file.ends_with(".toml") || std::filesystem::is_regular_file(name_or_file, absent)) {
    TomlTable table = read_toml_table(name_or_file);
    if (const auto base = table.extract("base")) {
      const std::string* name = std::get_if<std::string>(&base.mapped());
      if (name == nullptr || contains_any(*name, {".", "/"}) ||
          std::filesystem::exists(*name, absent))
        throw Error(name_or_file + ": 'base' must be the quoted name of a GPU in the catalogue.");
      table.merge(table_of(find_gpu(*name)));
      Gpu derived = gpu_from(table, name_or_file);
      derived.base = *name;
      return derived;
    }
    return gpu_from(table, name_or_file);
  }
  std::vector<std::string> names;
  for (const Gpu& gpu : gpus()) {
    const std::string wanted = squeezed(name_or_file);
    if (wanted == squeezed(gpu.name) || wanted == squeezed(gpu.driver_name)) return gpu;
    names.push_back(gpu.name);
  }
  if (words_of(name_or_file).size() == 1) {
    if (const auto gpu = match_gpu({.name = name_or_file})) return *gpu;
  }
  throw Error(
      fmt::format("there is no GPU named '{}'.{} `ridgeline gpus` lists them; "
                  "a TOML file can describe another.",
                  name_or_file, did_you_mean(name_or_file, names)));
}

}  // namespace ridgeline
