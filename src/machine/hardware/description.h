#pragma once

#include <span>
#include <string>
#include <string_view>

#include "machine/hardware/toml_table.h"
#include "ridgeline/gpu.h"

namespace ridgeline {

inline constexpr int kGpuFormatVersion = 1;

template <typename Value>
struct GpuField {
  std::string_view key;
  Value Gpu::*member;
  bool required;
};
std::span<const GpuField<double>> gpu_number_fields();
std::span<const GpuField<std::string>> gpu_text_fields();

/// Checks and converts a GPU description. `source` names it in errors.
Gpu gpu_from(const TomlTable& table, const std::string& source);
TomlTable table_of(const Gpu& gpu);

}  // namespace ridgeline
