#include "predict/levers/design.h"

#include <fmt/core.h>

#include <charconv>
#include <cmath>

#include "base/text.h"
#include "machine/hardware/description.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

void scale_with(Gpu& gpu, std::string_view key, double factor) {
  const auto scale = [&](std::initializer_list<double*> fields) {
    for (double* field : fields) *field *= factor;
  };
  if (key == "sms" || key == "boost_mhz") {
    scale({&gpu.fp64_tflops, &gpu.fp32_tflops, &gpu.fp64_tensor_tflops, &gpu.fp32_tensor_tflops,
           &gpu.tf32_tflops, &gpu.fp16_tflops, &gpu.fp8_tflops, &gpu.int8_tops, &gpu.fp4_tflops,
           &gpu.int4_tops, &gpu.busy_w, &gpu.tensor_w, &gpu.vector_w});
  }
  if (key == "fp16_tflops") scale({&gpu.tensor_w});
  if (key == "fp32_tflops") scale({&gpu.vector_w});
  if (key == "memory_gb_s") scale({&gpu.memory_w});
}

}  // namespace

void set_field(Gpu& gpu, std::string_view setting) {
  const size_t equals = setting.find('=');
  if (equals == std::string_view::npos || trimmed(setting).ends_with('='))
    throw Error(fmt::format("'{}' is not KEY=VALUE, as in l2_mib=100 or memory_gb_s=2x.", setting));
  const std::string key(trimmed(setting.substr(0, equals)));
  const std::string_view text = trimmed(setting.substr(equals + 1));
  TomlTable table = table_of(gpu);
  const auto* old = table.contains(key) ? std::get_if<double>(&table[key]) : nullptr;
  const double old_number = old == nullptr ? 0 : *old;
  const char* end = text.data() + text.size() - (text.ends_with('x') ? 1 : 0);
  double number = 0;
  const bool is_number =
      old != nullptr && end != text.data() && std::from_chars(text.data(), end, number).ptr == end;
  if (text.ends_with('x'))
    number = key == "sms" ? std::round(number * old_number) : number * old_number;
  is_number ? table[key] = number : table[key] = std::string(text);
  if (key == "memory_gb" && is_number) table["reserved_gb"] = gpu.reserved_gb * number / old_number;
  gpu = gpu_from(table, std::string(setting));
  if (is_number && old_number > 0 && number > 0) scale_with(gpu, key, number / old_number);
}

void refuse_multiple_of_nothing(const Gpu& gpu, std::string_view setting) {
  const std::string_view key = trimmed(split(setting, '=')[0]);
  for (const GpuField<double>& field : gpu_number_fields()) {
    if (field.key == key && gpu.*field.member == 0 && trimmed(setting).ends_with('x'))
      throw Error(
          fmt::format("{}: {} has no {} to multiply. Give a number.", setting, gpu.name, key));
  }
}

}  // namespace ridgeline
