#include "hardware/description.h"

#include <fmt/core.h>

#include <array>

#include "base/text.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

constexpr auto kTextFields = std::to_array<GpuField<std::string>>({
    {"name", &Gpu::name, true},
    {"driver_name", &Gpu::driver_name, false},
    {"architecture", &Gpu::architecture, true},
    {"link", &Gpu::link, false},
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
  return gpu;
}

}  // namespace ridgeline
