// Count in shared memory, and add to the global counters once for each block
//
// Atomics on the same few addresses queue up in L2. Here each block keeps its own histogram, with a
// copy for each lane so that no two lanes meet in a bank, and merges it at the end.

#include "recipes/harness.cuh"
#include "recipes/vectors.cuh"

namespace ridgeline::recipes::privatisation {

constexpr int kTensors = 32;  // each has its own histogram
constexpr int kLength = 1 << 22;
constexpr int kBins = 256;
constexpr int kThreads = 512;
constexpr int kLoads = 16;  // of four values, by each thread

__host__ __device__ int bin_of(float value) { return static_cast<int>((value + 1) * (kBins / 2)); }

template <typename Count>
__device__ void for_each_value(const float* values, Count count) {
  const float4* mine =
      as_float4(values + blockIdx.x * kLength) + blockIdx.y * kLoads * kThreads + threadIdx.x;
#pragma unroll 4
  for (int i = 0; i < kLoads; ++i) {
    const float4 four = __ldg(mine + i * kThreads);
    for (const float value : {four.x, four.y, four.z, four.w}) count(bin_of(value));
  }
}

__global__ void privatisation_before(const float* values, unsigned* counts) {
  for_each_value(values, [&](int bin) { atomicAdd(&counts[blockIdx.x * kBins + bin], 1); });
}

__global__ void privatisation_after(const float* values, unsigned* counts) {
  __shared__ unsigned copies[kBins][32];
  const int lane = threadIdx.x % 32;
  for (int bin = threadIdx.x / 32; bin < kBins; bin += kThreads / 32) copies[bin][lane] = 0;
  __syncthreads();
  for_each_value(values, [&](int bin) { atomicAdd(&copies[bin][lane], 1); });
  __syncthreads();
  if (threadIdx.x >= kBins) return;
  unsigned total = 0;
  for (int i = 0; i < 32; ++i) total += copies[threadIdx.x][lane ^ i];  // each in another bank
  atomicAdd(&counts[blockIdx.x * kBins + threadIdx.x], total);
}

void run(const Bench& bench) {
  constexpr size_t kCount = size_t{kTensors} * kLength;
  const Random<float> values(kCount, 1);
  const auto counts = device_array<unsigned>(kTensors * kBins);
  std::vector<unsigned> reference(kTensors * kBins);
  for (size_t i = 0; i < kCount; ++i) ++reference[i / kLength * kBins + bin_of(values.value(i))];
  const Expected expected(reference.size(), 0, [&](size_t i) { return reference[i]; });
  const auto launch = [&](auto kernel) {
    check(cudaMemsetAsync(counts.get(), 0, reference.size() * sizeof(unsigned)));
    const dim3 grid(kTensors, kLength / (4 * kLoads * kThreads));
    kernel<<<grid, kThreads>>>(values.get(), counts.get());
  };
  bench.compare(
      expected, counts.get(), [&] { launch(privatisation_before); },
      [&] { launch(privatisation_after); });
  bench.put("bytes", kCount * sizeof(float));
}

}  // namespace ridgeline::recipes::privatisation
