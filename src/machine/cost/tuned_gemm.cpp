#include <algorithm>
#include <cmath>

#include "machine/cost/matrix_time.h"
#include "machine/cost/tuned_kernels.h"
#include "machine/hardware/rates.h"

namespace ridgeline {
namespace {

constexpr double kWeightCopies = 5;  // that take turns, as a model's layers do

double flop_per_ns(Dtype dtype, const Gpu& gpu, const Family& family) {
  const double bytes = element_bytes(dtype);
  const double share = bytes >= 2   ? family.gemm_half_share
                       : bytes == 1 ? family.gemm_8_bit_share
                                    : family.gemm_4_bit_share;
  const double tensor = tensor_flop_per_ns(gpu, dtype) * share;
  return tensor > 0 ? tensor : 0.75 * vector_flop_per_ns(gpu, dtype);
}

/// The best way to cut the matmul into tiles, and its depth into parts.
double tiled_ns(const Matmul& matmul, Dtype dtype, const Gpu& gpu, const Family& family) {
  const double bytes = element_bytes(dtype);
  const bool is_narrow = bytes < 2;
  const double ghz = gpu.boost_mhz / 1e3;
  const double sm_flop_per_ns = flop_per_ns(dtype, gpu, family) / gpu.sms;
  const double latency_ns = is_narrow ? family.narrow_depth_ns * bytes : family.gemm_depth_ns;
  double best_ns = INFINITY;
  for (const double rows : {16.0, 32.0, 64.0, 128.0, 256.0}) {
    const double loaded_rows = is_narrow ? std::max(rows, family.narrow_min_rows) : rows;
    for (const double columns : {16.0, 32.0, 64.0, 128.0, 256.0}) {
      const double tiles =
          matmul.batch * std::ceil(matmul.m / rows) * std::ceil(matmul.n / columns);
      const double load_ns =
          (loaded_rows + columns) * bytes / (family.gemm_sm_bytes_per_cycle * ghz);
      const double depth_ns =
          std::max({2 * loaded_rows * columns / sm_flop_per_ns, load_ns, latency_ns});
      const double tile_ns =
          family.gemm_tile_ns + 2 * rows * columns / (family.gemm_store_bytes_per_cycle * ghz);
      const double max_parts =
          std::max(1.0, std::floor(std::min(gpu.sms / tiles, matmul.k / kMinSplitDepth)));
      for (const double parts : {1.0, max_parts}) {
        const double exact = std::max(1.0, tiles * parts / gpu.sms);
        const double waves = exact + family.gemm_wave_rounding * (std::ceil(exact) - exact);
        const double split_ns = parts == 1  ? 0
                                : is_narrow ? family.narrow_split_ns
                                            : family.gemm_split_ns;
        best_ns = std::min(best_ns, waves * (matmul.k / parts * depth_ns + tile_ns) + split_ns);
      }
    }
  }
  return best_ns;
}

}  // namespace

double tuned_gemm_ns(const Matmul& matmul, Dtype dtype, const Gpu& gpu, const Family& family,
                     std::optional<Dtype> packed) {
  const double bytes = element_bytes(dtype);
  const bool is_narrow = bytes < 2;
  const double inputs = matmul.batch * matmul.m * matmul.k;
  const double weights =
      matmul.batch * matmul.k * matmul.n * std::min(bytes, element_bytes(packed.value_or(dtype)));
  const double activations =
      inputs * bytes + matmul.batch * matmul.m * matmul.n * std::max(bytes, 2.0);
  const auto missed = [&](double footprint) {
    return 1 / (1 + std::pow(family.gemm_cache_share * cache_bytes(gpu) / footprint, 4));
  };
  const double misses = missed(kWeightCopies * weights + activations);
  // Operands that outgrow the cache are read again by each wave of tiles.
  const double rereads =
      missed(std::min(weights, inputs * bytes)) * matmul.flop() * bytes / family.gemm_reread_side;
  const double bytes_per_ns = memory_bytes_per_ns(gpu) *
                              (is_narrow ? family.narrow_memory_share : family.gemm_memory_share);
  const double memory_ns =
      std::max(misses * weights + missed(weights + activations) * activations, rereads) /
      bytes_per_ns;

  double time_ns = overlapped(tiled_ns(matmul, dtype, gpu, family), memory_ns, family.gemm_overlap);
  const double arithmetic_ns = matmul.flop() / flop_per_ns(dtype, gpu, family);
  time_ns += family.gemm_floor_ns + family.gemm_heat_stretch * arithmetic_ns * arithmetic_ns /
                                        (arithmetic_ns + family.gemm_heat_ns);
  if (!is_narrow) return time_ns;

  // fp8 has one scale for the whole input, which takes a pass of its own to find.
  const bool is_fp8 = dtype == Dtype::kFp8;
  const double moved = inputs * (is_fp8 ? family.fp8_scaling_bytes : family.other_scaling_bytes) *
                       missed(3 * inputs);
  const double scaling_ns =
      std::max(moved / memory_bytes_per_ns(gpu),
               inputs * family.scaling_cycles * (is_fp8 ? 2 : 1) / sm_cycles_per_ns(gpu));
  return time_ns + (is_fp8 ? family.fp8_scaling_ns + scaling_ns
                           : family.other_scaling_ns +
                                 std::max(scaling_ns, matmul.k * family.scaling_row_ns));
}

}  // namespace ridgeline
