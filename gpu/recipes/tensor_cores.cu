// Multiply fp16 matrices on the tensor cores, not the CUDA cores
//
// The first kernel is tiled, coarsened and uses paired fp16 arithmetic, and still cannot come near
// the tensor cores. The work of using them is in feeding them: one warp keeps a ring of tiles
// arriving (panels.cuh), while eight others multiply (gemm.cuh, multiply.cuh).

#include "recipes/gemm.cuh"

namespace ridgeline::recipes::tensor_cores {

constexpr int kSide = 4096;
constexpr int kTile = 64;
constexpr int kWarps = 8;

/// out = a * transpose(b). Each thread has 8 x 2 outputs, and takes two columns at a time.
__global__ void tensor_cores_before(const half* a, const half* b, half* out) {
  constexpr int kPairs = kSide / 2;
  __shared__ half2 a_tile[kTile][32];
  __shared__ half2 b_tile[kTile][32 + 1];
  const int x = threadIdx.x;
  const int y = threadIdx.y;
  const half2* a_pairs = reinterpret_cast<const half2*>(a) + (blockIdx.y * kTile + y) * kPairs + x;
  const half2* b_pairs = reinterpret_cast<const half2*>(b) + (blockIdx.x * kTile + y) * kPairs + x;
  float sums[8][2] = {};
  for (int first = 0; first < kPairs; first += 32) {
    for (int i = 0; i < kTile; i += kWarps) {
      a_tile[y + i][x] = a_pairs[i * kPairs + first];
      b_tile[y + i][x] = b_pairs[i * kPairs + first];
    }
    __syncthreads();
    half2 parts[8][2] = {};  // fp16 is precise enough for only a short sum
#pragma unroll
    for (int k = 0; k < 32; ++k)
      for (int i = 0; i < 8; ++i)
        for (int j = 0; j < 2; ++j)
          parts[i][j] = __hfma2(a_tile[y + i * kWarps][k], b_tile[x + j * 32][k], parts[i][j]);
    for (int i = 0; i < 8; ++i)
      for (int j = 0; j < 2; ++j)
        sums[i][j] += __low2float(parts[i][j]) + __high2float(parts[i][j]);
    __syncthreads();
  }
  out += (blockIdx.y * kTile + y) * kSide + blockIdx.x * kTile + x;
  for (int i = 0; i < 8; ++i)
    for (int j = 0; j < 2; ++j) out[i * kWarps * kSide + j * 32] = sums[i][j];
}

__global__ void __launch_bounds__(kPanelThreads, 1)
    tensor_cores_after(const __grid_constant__ Gemm<256> gemm) {
  gemm.run();
}

void run(const Bench& bench) {
  const Random<half> a(kSide * kSide, 1), b(kSide * kSide, 2);
  const auto out = device_array<half>(kSide * kSide);
  const Expected expected(kSide * kSide, 1e-2, [&](size_t i) {
    return dot(kSide, a, i / kSide * kSide, b, i % kSide * kSide);
  });
  const dim3 grid(kSide / kTile, kSide / kTile), block(32, kWarps);
  const Gemm<256> gemm(bench, a.get(), b.get(), out.get(), kSide, kSide, kSide);
  bench.compare(
      expected, out.get(),
      [&] { tensor_cores_before<<<grid, block>>>(a.get(), b.get(), out.get()); },
      [&] { launch_gemm(bench, tensor_cores_after, gemm); });
  bench.put_flop(2.0 * kSide * kSide * kSide, "fp16_tensor");
}

}  // namespace ridgeline::recipes::tensor_cores
