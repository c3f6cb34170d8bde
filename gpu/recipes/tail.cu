// Cut the work into many short blocks, so that the last wave hardly matters
//
// Blocks run in waves of as many as the GPU holds. A grid just over one wave ends with a few long
// blocks on a GPU that is otherwise idle. With shorter blocks, the same tail is over in a moment.

#include "recipes/harness.cuh"

namespace ridgeline::recipes::tail {

constexpr int kThreads = 1024;
constexpr int kSteps = 512;
constexpr int kLong = 32;  // elements for each thread
constexpr int kShort = 1;

__host__ __device__ float grow(float y) {
  for (int i = 0; i < kSteps; ++i) y += (y - y * y) * (0.25F / kSteps);
  return y;
}

__device__ void grow_all(const float* in, float* out, int each) {
  const size_t first = size_t{blockIdx.x} * each * kThreads + threadIdx.x;
#pragma unroll 1
  for (int i = 0; i < each; ++i) out[first + i * kThreads] = grow(in[first + i * kThreads]);
}

__global__ void tail_before(const float* in, float* out) { grow_all(in, out, kLong); }
__global__ void tail_after(const float* in, float* out) { grow_all(in, out, kShort); }

void run(const Bench& bench) {
  int resident = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, tail_before, kThreads, 0));
  const int wave = resident * bench.device.multiProcessorCount;
  const int blocks = wave + wave / 32 + 1;  // an unlucky size, on any card
  const size_t count = size_t{kLong} * kThreads * blocks;
  const Random<float> in(count, 1);
  const auto out = device_array<float>(count);
  const Expected expected(count, 1e-4, [&](size_t i) { return grow(in[i]); });
  bench.compare(
      expected, out.get(), [&] { tail_before<<<blocks, kThreads>>>(in.get(), out.get()); },
      [&] { tail_after<<<blocks * kLong / kShort, kThreads>>>(in.get(), out.get()); });
  bench.put_flop(4.0 * kSteps * count, "fp32");
}

}  // namespace ridgeline::recipes::tail
