// Arrange the work so that all lanes of a warp take the same branch
//
// A warp runs the branches of its lanes one after another. Each cell here has four fields, which
// follow four equations. With a thread for each field, every warp runs all four with a quarter of
// its lanes. With a thread for each cell, no lane waits.

#include "recipes/harness.cuh"
#include "recipes/vectors.cuh"

namespace ridgeline::recipes::divergence {

constexpr int kCount = 1 << 24;
constexpr int kThreads = 256;
constexpr int kSteps = 256;

template <typename Slope>
__host__ __device__ float integrate(float y, Slope slope) {
  for (int i = 0; i < kSteps; ++i) y += slope(y) * (0.25F / kSteps);
  return y;
}

__host__ __device__ float advance(int field, float start) {
  switch (field) {
    case 0: return integrate(start, [](float y) { return y - y * y; });
    case 1: return integrate(start, [](float y) { return 1 - y * y; });
    case 2: return integrate(start, [](float y) { return 1 - y * fabsf(y); });
    default: return integrate(start, [](float y) { return 1 + y * y; });
  }
}

__global__ void divergence_before(const float* in, float* out) {
  const unsigned i = blockIdx.x * kThreads + threadIdx.x;
  out[i] = advance(i % 4, in[i]);
}

__global__ void divergence_after(const float* in, float* out) {
  const unsigned i = blockIdx.x * kThreads + threadIdx.x;
  const float4 cell = as_float4(in)[i];
  as_float4(out)[i] = {advance(0, cell.x), advance(1, cell.y), advance(2, cell.z),
                       advance(3, cell.w)};
}

void run(const Bench& bench) {
  const Random<float> in(kCount, 1);
  const auto out = device_array<float>(kCount);
  const Expected expected(kCount, 1e-4, [&](size_t i) { return advance(i % 4, in[i]); });
  bench.compare(
      expected, out.get(),
      [&] { divergence_before<<<kCount / kThreads, kThreads>>>(in.get(), out.get()); },
      [&] { divergence_after<<<kCount / 4 / kThreads, kThreads>>>(in.get(), out.get()); });
  bench.put_flop(4.0 * kSteps * kCount, "fp32");
}

}  // namespace ridgeline::recipes::divergence
