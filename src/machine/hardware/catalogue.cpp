#include "machine/hardware/catalogue.h"

#include <fmt/core.h>

#include <cmath>
#include <filesystem>

#include "base/embedded.h"
#include "base/text.h"
#include "machine/hardware/description.h"
#include "machine/hardware/rates.h"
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

bool is_named(const Gpu& gpu, const Device& device) {
  return squeezed(gpu.driver_name) == squeezed(device.name);
}

/// Lower is better. Without evidence a model means its usual form: the SXM one, with the most power
/// and then the most memory.
double mismatch(const Gpu& gpu, const Device& device) {
  if (is_named(gpu, device)) return -HUGE_VAL;
  double gap = -gpu.tdp_w / 1e5 - gpu.memory_gb / 1e7;
  for (const char* form : {"pcie", "nvl", "max-q", "workstation"}) {
    if (contains(lower_case(device.name), form) != contains(lower_case(gpu.driver_name), form))
      gap += 1;
  }
  return gap + (device.memory_bytes > 0
                    ? std::abs(std::log(memory_bytes(gpu) / device.memory_bytes))
                    : 0);
}

/// A GPU may have been sold in another size, or have its check bits turned off.
Gpu with_memory_of(Gpu gpu, const Device& device) {
  constexpr double kDriversShare = 0.03;
  const double gib = device.memory_bytes / kBytesPerGib;
  if (gib < 1 || std::abs(device.memory_bytes / memory_bytes(gpu) - 1) < kDriversShare) return gpu;
  if (gib > gpu.memory_gb || gib < 0.9 * gpu.memory_gb) gpu.memory_gb = std::ceil(gib);
  gpu.reserved_gb = std::round(10 * (gpu.memory_gb - gib)) / 10;
  return gpu;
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
    if (best == nullptr || mismatch(gpu, device) < mismatch(*best, device)) best = &gpu;
  }
  return best == nullptr ? std::nullopt : std::optional(with_memory_of(*best, device));
}

std::vector<Note> match_warnings(const Device& device, const Gpu& gpu) {
  if (is_named(gpu, device)) return {};
  return {
      {"gpu-guessed", 1,
       fmt::format("{}, and is taken for {} by its model, SMs and memory. If that is wrong, give "
                   "--gpu NAME or "
                   "--gpu FILE.toml.",
                   device.name.empty() ? "The GPU has no name in the trace"
                                       : fmt::format("'{}' is not in the catalogue", device.name),
                   gpu.name)}};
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
