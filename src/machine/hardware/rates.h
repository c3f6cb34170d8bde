#pragma once

#include "job/ops/tensor.h"
#include "ridgeline/gpu.h"

namespace ridgeline {

inline constexpr double kBytesPerGib = 1024.0 * 1024 * 1024;

bool is_amd(const Gpu& gpu);
/// NVIDIA's compute capability, such as 9.0; 0 for AMD.
double compute_capability(const Gpu& gpu);

/// Peak FLOP a nanosecond on the tensor cores; 0 if they do not take this type.
double tensor_flop_per_ns(const Gpu& gpu, Dtype dtype);
/// Peak FLOP a nanosecond on the ordinary cores.
double vector_flop_per_ns(const Gpu& gpu, Dtype dtype);

/// That a program can have.
inline double memory_bytes(const Gpu& gpu) {
  return (gpu.memory_gb - gpu.reserved_gb) * kBytesPerGib;
}
inline double memory_bytes_per_ns(const Gpu& gpu) { return gpu.memory_gb_s; }
bool has_sparsity(const Gpu& gpu);
/// A trace does not say what the GPU is plugged into, so this is the PCIe of its generation.
double pcie_bytes_per_ns(const Gpu& gpu);
double cache_bytes(const Gpu& gpu);
double cache_bytes_per_ns(const Gpu& gpu);
/// Clock cycles a nanosecond, summed over the SMs.
inline double sm_cycles_per_ns(const Gpu& gpu) { return gpu.sms * gpu.boost_mhz / 1e3; }

}  // namespace ridgeline
