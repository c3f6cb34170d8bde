// Prefetch managed memory, instead of letting the kernel fault it in
//
// A kernel that touches managed pages on the host stalls while the driver moves them, a few at a
// time. A prefetch moves the whole range at the link's speed. Never prefetch more than is free: the
// end of the range would evict its beginning.

#include "recipes/harness.cuh"
#include "recipes/vectors.cuh"

namespace ridgeline::recipes::unified_memory {

constexpr size_t kWantedBytes = size_t{256} << 20;
constexpr int kThreads = 256;

__global__ void twice(const float* in, float* out) {
  const unsigned i = blockIdx.x * kThreads + threadIdx.x;
  as_float4(out)[i] = scale(as_float4(in)[i], 2);
}

void prefetch(const void* data, size_t bytes, int device) {
#if CUDART_VERSION >= 13000
  const auto kind = device == cudaCpuDeviceId ? cudaMemLocationTypeHost : cudaMemLocationTypeDevice;
  check(cudaMemPrefetchAsync(data, bytes, {kind, std::max(device, 0)}, 0));
#else
  check(cudaMemPrefetchAsync(data, bytes, device));
#endif
}

void run(const Bench& bench) {
  if (!bench.device.concurrentManagedAccess) throw Unsupported("it cannot page memory on demand");
  int gpu = 0;
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  check(cudaGetDevice(&gpu));
  check(cudaMemGetInfo(&free_bytes, &total_bytes));
  const size_t blocks = std::min(kWantedBytes, free_bytes / 4) / (kThreads * sizeof(float4));
  const size_t count = blocks * kThreads * 4;
  const size_t bytes = count * sizeof(float);
  if (count == 0) throw Unsupported("it has no free memory");

  float* in = nullptr;
  check(cudaMallocManaged(&in, bytes));
  const auto in_owner = own<void>(in, cudaFree);
  const Uniform<float> value{1};
  prefetch(in, bytes, gpu);
  fill<<<kSetUpBlocks, kSetUpThreads>>>(in, count, value);
  const auto out = device_array<float>(count);
  const Expected expected(count, 0, [&](size_t i) { return 2 * value(i); });

  const auto move_to_host = [&] { prefetch(in, bytes, cudaCpuDeviceId); };
  const auto before = [&] { twice<<<blocks, kThreads>>>(in, out.get()); };
  const auto after = [&] {
    prefetch(in, bytes, gpu);
    twice<<<blocks, kThreads>>>(in, out.get());
  };
  bench.time_on_host("before", expected, out.get(), before, move_to_host);
  bench.time_on_host("after", expected, out.get(), after, move_to_host);
}

}  // namespace ridgeline::recipes::unified_memory
