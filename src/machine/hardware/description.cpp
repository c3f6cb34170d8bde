#include "machine/hardware/description.h"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <cmath>

#include "base/text.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

constexpr auto kTextFields = std::to_array<GpuField<std::string>>({
    {"name", &Gpu::name, true},
    {"driver_name", &Gpu::driver_name, false},
    {"architecture", &Gpu::architecture, true},
    {"link", &Gpu::link, false},
    {"sparsity", &Gpu::sparsity, false},
    {"l2_policy", &Gpu::l2_policy, false},
    {"cooling", &Gpu::cooling, false},

});

constexpr auto kNumberFields = std::to_array<GpuField<double>>({
    {"sms", &Gpu::sms, true},
    {"boost_mhz", &Gpu::boost_mhz, true},
    {"memory_gb", &Gpu::memory_gb, true},
    {"memory_gb_s", &Gpu::memory_gb_s, true},
    {"l2_mib", &Gpu::l2_mib, true},
    {"l3_mib", &Gpu::l3_mib, false},
    {"tdp_w", &Gpu::tdp_w, false},
    {"fp64_tflops", &Gpu::fp64_tflops, false},
    {"fp32_tflops", &Gpu::fp32_tflops, true},
    {"fp64_tensor_tflops", &Gpu::fp64_tensor_tflops, false},
    {"fp32_tensor_tflops", &Gpu::fp32_tensor_tflops, false},
    {"tf32_tflops", &Gpu::tf32_tflops, false},
    {"fp16_tflops", &Gpu::fp16_tflops, false},
    {"fp8_tflops", &Gpu::fp8_tflops, false},
    {"int8_tops", &Gpu::int8_tops, false},
    {"fp4_tflops", &Gpu::fp4_tflops, false},
    {"link_gb_s", &Gpu::link_gb_s, false},
    {"int4_tops", &Gpu::int4_tops, false},
    {"prefetch_mib", &Gpu::prefetch_mib, false},
    {"compression_ratio", &Gpu::compression_ratio, false},
    {"coherent_gb_s", &Gpu::coherent_gb_s, false},
    {"gating_fraction", &Gpu::gating_fraction, false},
    {"link_pj_bit", &Gpu::link_pj_bit, false},
    {"analog_tops", &Gpu::analog_tops, false},
    {"analog_mib", &Gpu::analog_mib, false},
    {"analog_pj_op", &Gpu::analog_pj_op, false},
    {"event_tops", &Gpu::event_tops, false},
    {"event_density", &Gpu::event_density, false},
    {"event_pj_op", &Gpu::event_pj_op, false},
    {"idle_w", &Gpu::idle_w, false},
    {"busy_w", &Gpu::busy_w, false},
    {"tensor_w", &Gpu::tensor_w, false},
    {"vector_w", &Gpu::vector_w, false},
    {"memory_w", &Gpu::memory_w, false},
    {"cooled_w", &Gpu::cooled_w, false},
    {"reserved_gb", &Gpu::reserved_gb, false},
    {"linked_gpus", &Gpu::linked_gpus, false},

});

bool is_usable(const std::string& text, bool required) { return !required || !text.empty(); }
bool is_usable(double number, bool required) {
  return (number >= 1e-3 && number <= 1e9) || (number == 0 && !required);
}

template <typename Value>
void take(const TomlTable& table, const GpuField<Value>& field, const std::string& source,
          Gpu& gpu) {
  const auto entry = table.find(field.key);
  if (entry == table.end()) {
    if (!field.required) return;
    throw Error(fmt::format("{}: '{}' is missing. Add it.", source, field.key));
  }
  const Value* value = std::get_if<Value>(&entry->second);
  if (value == nullptr || !is_usable(*value, field.required)) {
    throw Error(fmt::format("{}: '{}' must be {}.", source, field.key,
                            std::is_same_v<Value, double> ? "a positive number" : "quoted text"));
  }
  gpu.*field.member = *value;
}

/// "9.0" of that, or of nvcc's "sm_90a"; "gfx942" of ROCm's "gfx942:xnack-".
std::string plain_architecture(const std::string& given, const std::string& source) {
  constexpr double kHighestCapability = 30;
  const std::string lower = lower_case(trimmed(given));
  if (lower.starts_with("gfx") && lower.size() > 3 && is_digit(lower[3]))
    return lower.substr(0, lower.find(':'));
  const std::string_view text =
      without_prefix(without_prefix(without_prefix(lower, "compute"), "sm"), "_");
  double capability = 0;
  const std::string_view rest(std::from_chars(text.begin(), text.end(), capability).ptr,
                              text.end());
  if (text != lower && !contains(text, ".")) capability /= 10;
  if (capability >= 1 && capability < kHighestCapability && is_one_of(rest, {"", "a", "f"}))
    return fmt::format("{:.1f}", capability);
  throw Error(fmt::format(
      R"({}: 'architecture' is '{}'. Give a compute capability, such as "9.0" or "sm_90", or a name such as "gfx942".)",
      source, given));
}

void check_sizes(const Gpu& gpu, const std::string& source) {
  constexpr double kMaxSms = 100'000;
  constexpr double kMinMhz = 100;
  if (gpu.sms != std::floor(gpu.sms) || gpu.sms > kMaxSms)
    throw Error(source + ": 'sms' must be a whole number, up to 100,000.");
  if (gpu.reserved_gb >= gpu.memory_gb)
    throw Error(source + ": 'reserved_gb' is a part of 'memory_gb', and must be less.");
  if (gpu.linked_gpus != std::floor(gpu.linked_gpus))
    throw Error(source + ": 'linked_gpus' must be a whole number.");
  if (gpu.boost_mhz < kMinMhz)
    throw Error(source + ": 'boost_mhz' is in MHz, and must be at least 100.");
}

void check_levers(const Gpu& gpu, const std::string& source) {
  const auto one_of = [&](const char* key, const std::string& value,
                          const std::vector<std::string>& words) {
    if (!value.empty() && std::find(words.begin(), words.end(), value) == words.end())
      throw Error(fmt::format("{}: '{}' must be {}.", source, key, join(words, " or ")));
  };
  one_of("sparsity", gpu.sparsity, {"2:4", "none"});
  one_of("l2_policy", gpu.l2_policy, {"lru", "reuse"});
  one_of("cooling", gpu.cooling, {"air", "liquid", "microfluidic"});
  if (gpu.gating_fraction > 1 || gpu.event_density > 1)
    throw Error(source + ": 'gating_fraction' and 'event_density' are shares, of at most 1.");
}

}  // namespace

std::span<const GpuField<double>> gpu_number_fields() { return kNumberFields; }
std::span<const GpuField<std::string>> gpu_text_fields() { return kTextFields; }

Gpu gpu_from(const TomlTable& table, const std::string& source) {
  const auto format = table.find("format");
  if (format != table.end() && format->second != TomlTable::mapped_type(1.0 * kGpuFormatVersion)) {
    throw Error(fmt::format(
        "{}: this release reads only format = {}, unquoted. Upgrade ridgeline for a later one.",
        source, kGpuFormatVersion));
  }
  std::vector<std::string> keys{"format"};
  for (const auto& field : kTextFields) keys.emplace_back(field.key);
  for (const auto& field : kNumberFields) keys.emplace_back(field.key);
  for (const auto& [key, value] : table) {
    if (std::find(keys.begin(), keys.end(), key) != keys.end()) continue;
    throw Error(fmt::format("{}: '{}' is not a field of a GPU description.{}", source, key,
                            did_you_mean(key, keys)));
  }
  Gpu gpu;
  for (const auto& field : kTextFields) take(table, field, source, gpu);
  for (const auto& field : kNumberFields) take(table, field, source, gpu);
  gpu.architecture = plain_architecture(gpu.architecture, source);
  for (std::string* word : {&gpu.link, &gpu.sparsity, &gpu.l2_policy, &gpu.cooling})
    *word = lower_case(trimmed(*word));
  check_sizes(gpu, source);
  check_levers(gpu, source);
  return gpu;
}

TomlTable table_of(const Gpu& gpu) {
  TomlTable table;
  for (const auto& field : kTextFields) table[std::string(field.key)] = gpu.*field.member;
  for (const auto& field : kNumberFields) table[std::string(field.key)] = gpu.*field.member;
  return table;
}

}  // namespace ridgeline
