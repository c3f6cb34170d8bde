#include "machine/cost/matrix_time.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "machine/cost/family.h"
#include "machine/hardware/rates.h"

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
                                             {32, 32},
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
    if (!work.matmul.a_runs_along_k) rate *= constants.transposed_tf32_share;
    if (!work.matmul.b_runs_along_k) rate *= constants.transposed_tf32_share;
  }
  return rate;
}

double tiled_ns(const Work& work, const Gpu& gpu, const Constants& constants) {
  const Matmul& matmul = work.matmul;
  const double sm_flop_per_ns = gemm_flop_per_ns(work, gpu, constants) / gpu.sms;
  const double sm_bytes_per_ns = cache_bytes_per_ns(gpu) / gpu.sms;
  const double overhead_depth =
      constants.tile_overhead_depth * (tensor_flop_per_ns(gpu, work.dtype) > 0 ? 1 : 0.2);
  // On the ordinary cores a small tile reuses too little of what it loads.
  const bool reuses_in_registers = is_tiled_on_ordinary_cores(work, gpu);
  const double max_splits =
      reuses_in_registers && matmul.a_runs_along_k ? constants.max_vector_splits : INFINITY;
  double best_ns = std::numeric_limits<double>::infinity();
  for (const Tile& tile : kTiles) {
    const double tiles = matmul.batch * std::ceil(matmul.m / tile.m) * std::ceil(matmul.n / tile.n);
    // With too few tiles to fill the GPU, the depth is shared out as well.
    const double splits = std::max(
        1.0,
        std::min(max_splits, std::floor(std::min(gpu.sms / tiles, matmul.k / kMinSplitDepth))));
    const double area = tile.m * tile.n + (reuses_in_registers ? constants.half_rate_tile_area : 0);
    const double waves = std::ceil(tiles * splits / gpu.sms);
    const double step_ns = std::max(
        2 * area / sm_flop_per_ns, (tile.m + tile.n) * element_bytes(work.dtype) / sm_bytes_per_ns);
    best_ns = std::min(best_ns, waves * (matmul.k / splits + overhead_depth) * step_ns);
  }
  return best_ns * std::max(1.0, work.flop / matmul.flop());
}

double convolution_ns(const Work& work, const Gpu& gpu, const Constants& constants) {
  constexpr double kMergedChannels = 32;
  const double tensor = tensor_flop_per_ns(gpu, work.dtype);
  const double vector = vector_flop_per_ns(gpu, Dtype::kFp32);
  // A first layer is too narrow for the tensor cores, but for the gradient of its weights.
  if (has_few_channels(work))
    return work.flop / (vector * constants.few_channels_efficiency * (work.is_backward ? 2 : 1));

  // Narrow groups run side by side in one tile, as a matmul that is mostly zeros.
  Matmul matmul = work.matmul;
  const double merged = std::clamp(kMergedChannels / matmul.n, 1.0, matmul.batch);
  matmul = {matmul.batch / merged, matmul.m, matmul.n * merged, matmul.k * merged};
  double rate = vector_flop_per_ns(gpu, work.dtype) * constants.vector_efficiency;
  if (tensor > 0) {
    rate = tensor * constants.convolution_efficiency /
           (1 + constants.half_rate_channels / std::min(matmul.n, 256.0));
    // In NCHW a 1 x 1 filter is a plain matmul, whose rows are whole images.
    if (work.taps == 1 && !work.is_channels_last &&
        std::fmod(work.width * element_bytes(work.dtype), 16) != 0)
      rate = std::min(rate, tensor_flop_per_ns(gpu, Dtype::kFp16) * constants.misaligned_share);
  }
  const double tiles = matmul.batch * std::ceil(matmul.m / 128) * std::ceil(matmul.n / 64);
  const double flop = 2 * matmul.batch * matmul.m * round_up(matmul.n, 32) *
                      (matmul.k + constants.convolution_overhead_depth);
  double passes = work.flop / work.matmul.flop();
  if (work.is_backward && work.dtype == Dtype::kTf32 && compute_capability(gpu) >= 9 &&
      !work.writes.empty() && work.writes.back().is_weight)
    passes += 1 / constants.tf32_weight_gradient_share - 1;
  // With few tiles the depth is shared out, though not perfectly.
  return passes * flop * std::sqrt(std::max(1.0, gpu.sms / tiles)) / rate;
}

double attention_ns(const Work& work, const Gpu& gpu, const Constants& constants) {
  const Matmul& scores = work.matmul;
  // fp32 attention splits each value into three tf32 ones, and runs below the ordinary cores' rate.
  double rate = vector_flop_per_ns(gpu, Dtype::kFp32) * constants.vector_efficiency * 0.65;
  if (is_half(work.dtype) && tensor_flop_per_ns(gpu, work.dtype) > 0) {
    // Softmax costs the same at any head size, so it weighs more on small heads.
    rate = tensor_flop_per_ns(gpu, work.dtype) * constants.attention_efficiency *
           std::pow(std::clamp(scores.k, 16.0, 160.0) / 64, 0.4) /
           (1 + constants.attention_half_rate_keys / round_up(scores.n, kAttentionTile));
  }
  if (work.is_backward) rate *= constants.attention_backward_share;
  if (work.form == Form::kDropout)
    rate *= std::pow(constants.attention_dropout_share, work.is_backward ? 0.25 : 1);
  const double queries = scores.m <= 16 ? 16 : round_up(scores.m, kAttentionTile);
  // The tiles on a causal mask's diagonal are computed whole.
  const double whole_flop = 2 * scores.flop() * (work.is_backward ? 2.5 : 1);
  const double flop = std::max(
      work.flop, std::min(whole_flop, work.flop + whole_flop * kAttentionTile / scores.n / 2));
  return flop * queries / scores.m * round_up(scores.n, kAttentionTile) / scores.n / rate;
}

}  // namespace

bool has_few_channels(const Work& work) {
  constexpr double kMinChannels = 8;
  return work.matmul.batch == 1 && work.matmul.k / work.taps < kMinChannels;
}

bool is_tiled_on_ordinary_cores(const Work& work, const Gpu& gpu) {
  constexpr double kFewRows = 8;
  return tensor_flop_per_ns(gpu, work.dtype) == 0 &&
         std::min(work.matmul.m, work.matmul.n) > kFewRows;
}

bool is_aligned(const Work& work) {
  const Matmul& matmul = work.matmul;
  const auto fits = [&](double row) { return std::fmod(row * element_bytes(work.dtype), 16) == 0; };
  const bool is_vector = matmul.m == 1 || matmul.n == 1;
  return is_vector || (fits(matmul.a_runs_along_k ? matmul.k : matmul.m) &&
                       fits(matmul.b_runs_along_k ? matmul.k : matmul.n) && fits(matmul.n));
}

double matrix_time_ns(const Work& work, const Gpu& gpu, const Constants& constants) {
  // With a few rows, a matmul only streams its weights.
  const bool streams =
      work.op_class == OpClass::kGemm && work.form == Form::kPlain && work.matmul.m <= 16;
  double memory_ns = work.bytes() / memory_bytes_per_ns(gpu) /
                     (streams ? constants.streaming_efficiency : constants.bandwidth_efficiency);
  if (work.matmul.flop() <= 0) return memory_ns;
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
    // Each of the two gradients reads the result's.
    if (work.is_backward && work.writes.size() > 1)
      memory_ns *= 1 + work.reads[0].bytes() / work.bytes();
    return overlapped(convolution_ns(work, gpu, constants), memory_ns, kOverlap);
  }
  if (work.op_class == OpClass::kAttention) {
    return overlapped(attention_ns(work, gpu, constants), memory_ns, kOverlap);
  }
  if (!is_aligned(work)) {
    const double elements = work.bytes() / element_bytes(work.dtype);
    memory_ns = std::max(memory_ns, elements * constants.misaligned_cycles / sm_cycles_per_ns(gpu));
  }
  return overlapped(tiled_ns(work, gpu, constants), memory_ns, kOverlap);
}

}  // namespace ridgeline
