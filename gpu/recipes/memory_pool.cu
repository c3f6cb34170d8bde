// Take scratch memory from a pool, not from cudaMalloc in every step
//
// cudaMalloc maps pages, and cudaFree waits for the GPU and unmaps them. A pool hands the same
// memory out again in stream order, and waits for nothing. It must be told to keep what is freed.

#include "recipes/harness.cuh"

namespace ridgeline::recipes::memory_pool {

constexpr int kCount = 1 << 22;
constexpr int kThreads = 256;
constexpr int kSteps = 10;

__global__ void increment(const float* in, float* out) {
  const unsigned i = blockIdx.x * kThreads + threadIdx.x;
  out[i] = in[i] + 1;
}

void run(const Bench& bench) {
  if (!bench.device.memoryPoolsSupported) throw Unsupported("the driver has no memory pools");
  const Random<float> in(kCount, 1);
  const auto out = device_array<float>(kCount);
  const Expected expected(kCount, 1e-6, [&](size_t i) { return in[i] + 2 * kSteps; });
  const auto stream = make_stream();
  const auto step = [&](int number, float* scratch) {
    constexpr int kBlocks = kCount / kThreads;
    increment<<<kBlocks, kThreads, 0, stream.get()>>>(number == 0 ? in.get() : out.get(), scratch);
    increment<<<kBlocks, kThreads, 0, stream.get()>>>(scratch, out.get());
  };

  bench.time_on_host("before", expected, out.get(), [&] {
    for (int i = 0; i < kSteps; ++i) {
      float* scratch = nullptr;
      check(cudaMalloc(&scratch, kCount * sizeof(float)));
      step(i, scratch);
      check(cudaFree(scratch));
    }
  });

  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  check(cudaGetDevice(&properties.location.id));
  cudaMemPool_t pool = nullptr;
  check(cudaMemPoolCreate(&pool, &properties));
  const auto pool_owner = own(pool, cudaMemPoolDestroy);
  unsigned long long kept_bytes = ~0ULL;
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept_bytes));
  bench.time_on_host("after", expected, out.get(), [&] {
    for (int i = 0; i < kSteps; ++i) {
      float* scratch = nullptr;
      check(cudaMallocFromPoolAsync(&scratch, kCount * sizeof(float), pool, stream.get()));
      step(i, scratch);
      check(cudaFreeAsync(scratch, stream.get()));
    }
  });
}

}  // namespace ridgeline::recipes::memory_pool
