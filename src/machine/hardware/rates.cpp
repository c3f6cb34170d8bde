#include "machine/hardware/rates.h"

#include <charconv>

#include "base/numbers.h"

namespace ridgeline {
namespace {

constexpr double kFlopPerNsPerTflops = 1e3;
// What one SM can draw from L2. Datasheets give no figure for the cache.
constexpr double kCacheBytesPerSmCycle = 64;

}  // namespace

bool is_amd(const Gpu& gpu) { return gpu.architecture.starts_with("gfx"); }

double compute_capability(const Gpu& gpu) {
  double capability = 0;
  const std::string& text = gpu.architecture;
  std::from_chars(text.data(), text.data() + text.size(), capability);
  return capability;
}

double tensor_flop_per_ns(const Gpu& gpu, Dtype dtype) {
  const double capability = compute_capability(gpu);
  if (capability > 0 && capability < 7) return 0;
  const auto tflops = [&]() -> double {
    switch (dtype) {
      case Dtype::kFp64: return gpu.fp64_tensor_tflops;
      case Dtype::kFp32: return gpu.fp32_tensor_tflops;
      case Dtype::kTf32: return gpu.tf32_tflops;
      case Dtype::kFp16: return gpu.fp16_tflops;
      case Dtype::kBf16: return capability > 0 && capability < 8 ? 0 : gpu.fp16_tflops;
      case Dtype::kFp8: return gpu.fp8_tflops;
      case Dtype::kInt8: return gpu.int8_tops;
      case Dtype::kInt4: return gpu.int4_tops;
      case Dtype::kFp4: return gpu.fp4_tflops;
      default: return 0;
    }
  };
  return tflops() * kFlopPerNsPerTflops;
}

double vector_flop_per_ns(const Gpu& gpu, Dtype dtype) {
  const bool is_double = dtype == Dtype::kFp64 && gpu.fp64_tflops > 0;
  const double pairs = is_half(dtype) ? 2 : 1;
  return (is_double ? gpu.fp64_tflops : gpu.fp32_tflops * pairs) * kFlopPerNsPerTflops;
}

bool has_sparsity(const Gpu& gpu) {
  return gpu.sparsity.empty() ? compute_capability(gpu) >= 8 : gpu.sparsity == "2:4";
}

double pcie_bytes_per_ns(const Gpu& gpu) {
  if (is_amd(gpu)) return gpu.fp8_tflops > 0 ? 50 : 24;
  const double capability = compute_capability(gpu);
  return capability >= 9 ? 50 : capability >= 8 ? 24 : 12;
}

double cache_bytes(const Gpu& gpu) { return (gpu.l2_mib + gpu.l3_mib) * kBytesPerMib; }

double cache_bytes_per_ns(const Gpu& gpu) {
  return std::max(kCacheBytesPerSmCycle * sm_cycles_per_ns(gpu), memory_bytes_per_ns(gpu));
}

}  // namespace ridgeline
