// Fetch the next tiles in the background while working on this one
//
// A kernel that keeps few warps on each SM, as matrix products must, has nothing to run while it
// waits for a tile. Asynchronous copies keep several tiles on their way without holding threads or
// registers: TMA on Hopper, cp.async elsewhere. This finds each frame's circular autocorrelation.

#include "recipes/barrier.cuh"
#include "recipes/harness.cuh"
#include "recipes/vectors.cuh"

namespace ridgeline::recipes::async_copy {

constexpr int kFrames = 1 << 16;
constexpr int kLength = 2048;
constexpr int kLag = 160;
constexpr int kQuads = kLength / 4;
constexpr int kThreads = 256;
constexpr int kStages = 5;

/// No thread returns until all have finished with the frame.
__device__ void correlate(const float4* frame, float* out) {
  float sum = 0;
  for (unsigned i = 0; i < kQuads; i += kThreads)
    sum += inner(frame[threadIdx.x + i], frame[(threadIdx.x + i + kLag / 4) % kQuads]);
  sum = block_sum<kThreads>(sum);
  if (threadIdx.x == 0) *out = sum;
  __syncthreads();
}

__global__ void async_copy_before(const float* in, float* out) {
  __shared__ float4 staged[kQuads];
  for (size_t frame = blockIdx.x; frame < kFrames; frame += gridDim.x) {
    const float4* from = as_float4(in) + frame * kQuads;
    for (int i = 0; i < kQuads; i += kThreads) staged[threadIdx.x + i] = from[threadIdx.x + i];
    __syncthreads();
    correlate(staged, out + frame);
  }
}

__global__ void async_copy_after(const float* in, float* out) {
  __shared__ alignas(128) float4 staged[kStages][kQuads];
  __shared__ Barrier landed[kStages];
  if (threadIdx.x == 0)
    for (Barrier& barrier : landed) barrier.init(kHasTma ? 1 : kThreads);
  __syncthreads();

  const auto frame_of = [](unsigned turn) { return blockIdx.x + turn * gridDim.x; };
  const auto fetch = [&](unsigned turn) {
    if (frame_of(turn) >= kFrames) return;
    const float4* from = as_float4(in) + frame_of(turn) * kQuads;
    const float4* to = staged[turn % kStages];
    Barrier& barrier = landed[turn % kStages];
#if __CUDA_ARCH__ >= 900
    if (threadIdx.x != 0) return;
    barrier.arrive_expecting(sizeof(staged[0]));
    copy_in_bulk(shared_address(to), from, sizeof(staged[0]), barrier);
#else
    for (int i = threadIdx.x; i < kQuads; i += kThreads)
      copy_16_bytes(shared_address(to + i), from + i);
    barrier.arrive_after_copies();
#endif
  };

  for (unsigned turn = 0; turn < kStages; ++turn) fetch(turn);
  for (unsigned turn = 0; frame_of(turn) < kFrames; ++turn) {
    landed[turn % kStages].wait(turn / kStages);
    correlate(staged[turn % kStages], out + frame_of(turn));
    fetch(turn + kStages);
  }
}

void run(const Bench& bench) {
  constexpr size_t kCount = size_t{kFrames} * kLength;
  const Random<float> in(kCount, 1);
  const auto out = device_array<float>(kFrames);
  const Expected expected(kFrames, 1e-4, [&](size_t frame) {
    double sum = 0;
    for (int i = 0; i < kLength; ++i)
      sum += in[frame * kLength + i] * in[frame * kLength + (i + kLag) % kLength];
    return sum;
  });
  const int blocks = 2 * bench.device.multiProcessorCount;
  bench.compare(
      expected, out.get(), [&] { async_copy_before<<<blocks, kThreads>>>(in.get(), out.get()); },
      [&] { async_copy_after<<<blocks, kThreads>>>(in.get(), out.get()); });
  bench.put("bytes", (kCount + kFrames) * sizeof(float));
}

}  // namespace ridgeline::recipes::async_copy
