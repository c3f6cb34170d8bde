// Launch blocks of whole warps, 128 to 512 threads
//
// A block of 16 threads still takes a whole warp, half of it idle. An SM also holds only so many
// blocks, and starts only so many each microsecond, so tiny ones leave it nearly empty.

#include "recipes/harness.cuh"
#include "recipes/vectors.cuh"

namespace ridgeline::recipes::block_size {

constexpr int kCount = 1 << 26;

__device__ void add_arrays(const float* a, const float* b, float* out) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  as_float4(out)[i] = add(as_float4(a)[i], as_float4(b)[i]);
}

// Only their launches differ.
__global__ void block_size_before(const float* a, const float* b, float* out) {
  add_arrays(a, b, out);
}
__global__ void block_size_after(const float* a, const float* b, float* out) {
  add_arrays(a, b, out);
}

void run(const Bench& bench) {
  const Random<float> a(kCount, 1), b(kCount, 2);
  const auto out = device_array<float>(kCount);
  const Expected expected(kCount, 1e-6, [&](size_t i) { return a[i] + b[i]; });
  bench.compare(
      expected, out.get(),
      [&] { block_size_before<<<kCount / 4 / 16, 16>>>(a.get(), b.get(), out.get()); },
      [&] { block_size_after<<<kCount / 4 / 256, 256>>>(a.get(), b.get(), out.get()); });
  bench.put("bytes", 3.0 * kCount * sizeof(float));
}

}  // namespace ridgeline::recipes::block_size
