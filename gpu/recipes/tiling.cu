// Load a tile into shared memory once, and let the whole block reuse it
//
// The plain matrix product makes two global loads for every multiply-add. With 32 x 32 tiles, each
// value loaded serves 32 threads. Shared memory is then the limit, which `coarsening` lifts.

#include "recipes/harness.cuh"

namespace ridgeline::recipes::tiling {

constexpr int kSide = 2048;
constexpr int kTile = 32;

__global__ void tiling_before(const float* a, const float* b, float* out) {
  const int row = blockIdx.y * kTile + threadIdx.y;
  const int column = blockIdx.x * kTile + threadIdx.x;
  float sum = 0;
  for (int k = 0; k < kSide; ++k) sum += a[row * kSide + k] * b[k * kSide + column];
  out[row * kSide + column] = sum;
}

__global__ void tiling_after(const float* a, const float* b, float* out) {
  __shared__ float a_tile[kTile][kTile];
  __shared__ float b_tile[kTile][kTile];
  const int x = threadIdx.x;
  const int y = threadIdx.y;
  const int row = blockIdx.y * kTile + y;
  const int column = blockIdx.x * kTile + x;
  float sum = 0;
  for (int first = 0; first < kSide; first += kTile) {
    a_tile[y][x] = a[row * kSide + first + x];
    b_tile[y][x] = b[(first + y) * kSide + column];
    __syncthreads();
    for (int k = 0; k < kTile; ++k) sum += a_tile[y][k] * b_tile[k][x];
    __syncthreads();
  }
  out[row * kSide + column] = sum;
}

void run(const Bench& bench) {
  const Random<float> a(kSide * kSide, 1), b(kSide * kSide, 2);
  const auto out = device_array<float>(kSide * kSide);
  const Expected expected(kSide * kSide, 1e-4, [&](size_t i) {
    return dot(kSide, a, i / kSide * kSide, b, i % kSide, kSide);
  });
  const dim3 grid(kSide / kTile, kSide / kTile), block(kTile, kTile);
  bench.compare(
      expected, out.get(), [&] { tiling_before<<<grid, block>>>(a.get(), b.get(), out.get()); },
      [&] { tiling_after<<<grid, block>>>(a.get(), b.get(), out.get()); });
  bench.put_flop(2.0 * kSide * kSide * kSide, "fp32");
}

}  // namespace ridgeline::recipes::tiling
