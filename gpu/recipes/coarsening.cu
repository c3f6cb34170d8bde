// Give each thread several outputs, so that it reuses values in registers
//
// With one output for each thread, a tiled matrix product reads shared memory twice for every
// multiply-add. A thread that owns 8 x 4 outputs reads 12 values for 32 of them.

#include "recipes/harness.cuh"

namespace ridgeline::recipes::coarsening {

constexpr int kSide = 2048;
constexpr int kDepth = 32;

/// The block is 32 x kWarps threads, and each has kRows x kColumns outputs.
template <int kWarps, int kRows, int kColumns>
__device__ void multiply(const float* a, const float* b, float* out) {
  __shared__ float a_tile[kWarps * kRows][kDepth];
  __shared__ float b_tile[kDepth][32 * kColumns];
  const int x = threadIdx.x;
  const int y = threadIdx.y;
  const int row = blockIdx.y * kWarps * kRows + y;
  const int column = blockIdx.x * 32 * kColumns + x;
  a += row * kSide + x;
  b += y * kSide + column;
  float sums[kRows][kColumns] = {};
  for (int first = 0; first < kSide; first += kDepth, a += kDepth, b += kDepth * kSide) {
    for (int i = 0; i < kRows; ++i) a_tile[y + i * kWarps][x] = a[i * kWarps * kSide];
    for (int k = 0; k < kDepth; k += kWarps)
      for (int j = 0; j < kColumns; ++j) b_tile[y + k][x + j * 32] = b[k * kSide + j * 32];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kDepth; ++k)
      for (int i = 0; i < kRows; ++i)
        for (int j = 0; j < kColumns; ++j)
          sums[i][j] += a_tile[y + i * kWarps][k] * b_tile[k][x + j * 32];
    __syncthreads();
  }
  out += row * kSide + column;
  for (int i = 0; i < kRows; ++i)
    for (int j = 0; j < kColumns; ++j) out[i * kWarps * kSide + j * 32] = sums[i][j];
}

__global__ void coarsening_before(const float* a, const float* b, float* out) {
  multiply<32, 1, 1>(a, b, out);
}

__global__ void coarsening_after(const float* a, const float* b, float* out) {
  multiply<8, 8, 4>(a, b, out);
}

void run(const Bench& bench) {
  const Random<float> a(kSide * kSide, 1), b(kSide * kSide, 2);
  const auto out = device_array<float>(kSide * kSide);
  const Expected expected(kSide * kSide, 1e-4, [&](size_t i) {
    return dot(kSide, a, i / kSide * kSide, b, i % kSide, kSide);
  });
  const dim3 fine(kSide / 32, kSide / 32), coarse(kSide / 128, kSide / 64);
  bench.compare(
      expected, out.get(),
      [&] { coarsening_before<<<fine, dim3(32, 32)>>>(a.get(), b.get(), out.get()); },
      [&] { coarsening_after<<<coarse, dim3(32, 8)>>>(a.get(), b.get(), out.get()); });
  bench.put_flop(2.0 * kSide * kSide * kSide, "fp32");
}

}  // namespace ridgeline::recipes::coarsening
