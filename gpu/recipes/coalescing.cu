// Give neighbouring threads neighbouring addresses
//
// Memory moves in 32-byte sectors. If each thread walks its own run of elements, as it would on a
// CPU, one access by a warp touches 32 sectors and uses 4 bytes of each. Interleaving the threads
// makes it 4 full sectors.

#include "recipes/harness.cuh"

namespace ridgeline::recipes::coalescing {

constexpr int kCount = 1 << 26;
constexpr int kThreads = 256;
constexpr int kEach = 8;

__global__ void coalescing_before(const float* __restrict__ a, const float* __restrict__ b,
                                  float* __restrict__ out) {
  const size_t first = (blockIdx.x * kThreads + threadIdx.x) * kEach;
  for (int i = 0; i < kEach; ++i) out[first + i] = a[first + i] + b[first + i];
}

__global__ void coalescing_after(const float* __restrict__ a, const float* __restrict__ b,
                                 float* __restrict__ out) {
  const size_t first = blockIdx.x * kThreads * kEach + threadIdx.x;
  for (int i = 0; i < kEach * kThreads; i += kThreads) out[first + i] = a[first + i] + b[first + i];
}

void run(const Bench& bench) {
  const Random<float> a(kCount, 1), b(kCount, 2);
  const auto out = device_array<float>(kCount);
  const Expected expected(kCount, 1e-6, [&](size_t i) { return a[i] + b[i]; });
  constexpr int kBlocks = kCount / (kThreads * kEach);
  bench.compare(
      expected, out.get(),
      [&] { coalescing_before<<<kBlocks, kThreads>>>(a.get(), b.get(), out.get()); },
      [&] { coalescing_after<<<kBlocks, kThreads>>>(a.get(), b.get(), out.get()); });
  bench.put("bytes", 3.0 * kCount * sizeof(float));
}

}  // namespace ridgeline::recipes::coalescing
