#include "cost/matrix_time.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "cost/family.h"
#include "hardware/rates.h"

namespace ridgeline {
namespace {

struct Tile {
  double m;
  double n;
};
constexpr auto kTiles = std::to_array<Tile>({{128, 256},
                                             {256, 128},
                                             {192, 192},
                                             {192, 128},
                                             {128, 128},
                                             {64, 128},
                                             {64, 64},
                                             {16, 64},
                                             {64, 16},
                                             {8, 64}});
constexpr double kAttentionTile = 128;

double round_up(double value, double step) { return std::ceil(value / step) * step; }

constexpr double kOverlap = 4;

double gemm_flop_per_ns(const Work& work, const Gpu& gpu, const Constants& constants) {
  const double tensor = tensor_flop_per_ns(gpu, work.dtype);
  const double vector = vector_flop_per_ns(gpu, work.dtype) * constants.vector_efficiency;
  if (tensor == 0) return vector;
  if (work.form == Form::kSparse) return 2 * tensor * constants.sparse_efficiency;
  if (!is_aligned(work)) {
    // The fallback kernels load element by element, so narrow types gain nothing.
    return std::max(vector, tensor_flop_per_ns(gpu, Dtype::kFp16) * constants.misaligned_share);
  }
  double rate = tensor * constants.tensor_efficiency;
  // From Hopper on, tf32 operands must run along k, or be transposed on the way in.
  if (work.dtype == Dtype::kTf32 && compute_capability(gpu) >= 9) {
    if (!work.product.a_runs_along_k) rate *= constants.transposed_tf32_share;
    if (!work.product.b_runs_along_k) rate *= constants.transposed_tf32_share;
  }
  return rate;
}

double tiled_ns(const Work& work, const Gpu& gpu, const Constants& constants) {
  const Product& product = work.product;
  const double sm_flop_per_ns = gemm_flop_per_ns(work, gpu, constants) / gpu.sms;
  const double sm_bytes_per_ns = cache_bytes_per_ns(gpu) / gpu.sms;
  const double overhead_depth =
      constants.tile_overhead_depth * (tensor_flop_per_ns(gpu, work.dtype) > 0 ? 1 : 0.2);
  double best_ns = std::numeric_limits<double>::infinity();
  for (const Tile& tile : kTiles) {
    const double tiles =
        product.batch * std::ceil(product.m / tile.m) * std::ceil(product.n / tile.n);
    // With too few tiles to fill the GPU, the depth is shared out as well.
    const double splits =
        std::max(1.0, std::floor(std::min(gpu.sms / tiles, product.k / kLeastSplitDepth)));
    const double waves = std::ceil(tiles * splits / gpu.sms);
    const double step_ns =
        std::max(2 * tile.m * tile.n / sm_flop_per_ns,
                 (tile.m + tile.n) * element_bytes(work.dtype) / sm_bytes_per_ns);
    best_ns = std::min(best_ns, waves * (product.k / splits + overhead_depth) * step_ns);
  }
  return best_ns * std::max(1.0, work.flop / product.flop());
}

double convolution_ns(const Work& work, const Gpu& gpu, const Constants& constants) {
  const double peak =
      std::max(tensor_flop_per_ns(gpu, work.dtype), vector_flop_per_ns(gpu, work.dtype));
  const Product& product = work.product;
  const double tiles = product.batch * std::ceil(product.m / 128) * std::ceil(product.n / 64);
  const double padding =
      round_up(product.n, 64) / product.n * (1 + constants.tile_overhead_depth / product.k);
  return work.flop * padding * std::max(1.0, gpu.sms / tiles) /
         (peak * constants.convolution_efficiency);
}

double attention_ns(const Work& work, const Gpu& gpu, const Constants& constants) {
  const Product& scores = work.product;
  // fp32 attention splits each value into three tf32 ones, and runs below the ordinary cores' rate.
  double rate = vector_flop_per_ns(gpu, Dtype::kFp32) * constants.vector_efficiency * 0.65;
  if (is_half(work.dtype) && tensor_flop_per_ns(gpu, work.dtype) > 0) {
    // Softmax costs the same at any head size, so it weighs more on small heads.
    rate = tensor_flop_per_ns(gpu, work.dtype) * constants.attention_efficiency *
           std::sqrt(std::clamp(scores.k, 16.0, 256.0) / 64);
  }
  if (work.is_backward) rate *= 0.65;
  if (work.form == Form::kDropout) rate *= work.is_backward ? 0.65 : 0.4;
  const double queries = scores.m <= 16 ? 16 : round_up(scores.m, kAttentionTile);
  return work.flop * queries / scores.m * round_up(scores.n, kAttentionTile) / scores.n / rate;
}

}  // namespace

bool is_aligned(const Work& work) {
  const Product& product = work.product;
  const auto fits = [&](double row) { return std::fmod(row * element_bytes(work.dtype), 16) == 0; };
  const bool is_vector = product.m == 1 || product.n == 1;
  return is_vector || (fits(product.a_runs_along_k ? product.k : product.m) &&
                       fits(product.b_runs_along_k ? product.k : product.n) && fits(product.n));
}

double matrix_time_ns(const Work& work, const Gpu& gpu, const Constants& constants) {
  double memory_ns = work.bytes() / (memory_bytes_per_ns(gpu) * constants.bandwidth_efficiency);
  if (work.product.flop() <= 0) return memory_ns;
  if (work.form == Form::kInt4) {
    if (gpu.int4_tops > 0)
      return overlapped(
          work.flop / (tensor_flop_per_ns(gpu, Dtype::kInt4) * constants.tensor_efficiency),
          memory_ns, kOverlap);
    // The kernel unpacks the weights again for each few rows.
    const double peak =
        std::max(tensor_flop_per_ns(gpu, work.dtype), vector_flop_per_ns(gpu, work.dtype));
    return memory_ns + work.flop / (peak * constants.int4_efficiency);
  }
  if (work.op_class == OpClass::kConvolution) {
    return overlapped(convolution_ns(work, gpu, constants), memory_ns, kOverlap);
  }
  if (work.op_class == OpClass::kAttention) {
    return overlapped(attention_ns(work, gpu, constants), memory_ns, kOverlap);
  }
  if (!is_aligned(work)) {
    const double elements = work.bytes() / element_bytes(work.dtype);
    memory_ns = std::max(memory_ns, elements * constants.strided_cycles / sm_cycles_per_ns(gpu));
  }
  return overlapped(tiled_ns(work, gpu, constants), memory_ns, kOverlap);
}

}  // namespace ridgeline
