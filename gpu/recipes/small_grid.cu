// Launch enough blocks to give every SM several
//
// A block runs on one SM. A grid-stride loop is right with any grid, which hides the mistake: with
// 16 blocks most of the GPU has nothing to do. Size the grid from the data, or from the SM count.

#include "recipes/harness.cuh"
#include "recipes/vectors.cuh"

namespace ridgeline::recipes::small_grid {

constexpr int kCount = 1 << 26;
constexpr int kThreads = 512;

__device__ void add_arrays(const float* a, const float* b, float* out) {
  for (int i = blockIdx.x * kThreads + threadIdx.x; i < kCount / 4; i += gridDim.x * kThreads)
    as_float4(out)[i] = add(as_float4(a)[i], as_float4(b)[i]);
}

// Only their launches differ.
__global__ void small_grid_before(const float* a, const float* b, float* out) {
  add_arrays(a, b, out);
}
__global__ void small_grid_after(const float* a, const float* b, float* out) {
  add_arrays(a, b, out);
}

void run(const Bench& bench) {
  const Random<float> a(kCount, 1), b(kCount, 2);
  const auto out = device_array<float>(kCount);
  const Expected expected(kCount, 1e-6, [&](size_t i) { return a[i] + b[i]; });
  constexpr int kBlocks = kCount / 4 / kThreads;
  bench.compare(
      expected, out.get(),
      [&] { small_grid_before<<<16, kThreads>>>(a.get(), b.get(), out.get()); },
      [&] { small_grid_after<<<kBlocks, kThreads>>>(a.get(), b.get(), out.get()); });
  bench.put("bytes", 3.0 * kCount * sizeof(float));
}

}  // namespace ridgeline::recipes::small_grid
