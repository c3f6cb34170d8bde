// Ask only for the shared memory a block needs, so that more blocks fit
//
// An SM hides the wait for memory by switching among its warps. This RMS norm keeps a row in shared
// memory. Reserving room for the longest row it might ever see leaves space for one or two blocks,
// which cannot keep enough loads in flight.

#include "recipes/harness.cuh"
#include "recipes/vectors.cuh"

namespace ridgeline::recipes::occupancy {

constexpr int kRows = 1 << 17;
constexpr int kLength = 1024;
constexpr int kMaxLength = 24 * 1024;
constexpr int kThreads = 128;

__device__ void normalise(const float* __restrict__ in, float* __restrict__ out) {
  extern __shared__ float4 row[];
  const size_t first = size_t{blockIdx.x} * kLength / 4 + threadIdx.x;
  float squares = 0;
  for (int i = 0; i < kLength / 4; i += kThreads) {
    const float4 four = as_float4(in)[first + i];
    row[threadIdx.x + i] = four;
    squares += inner(four, four);
  }
  const float factor = rsqrtf(block_sum<kThreads>(squares) / kLength);
  for (int i = 0; i < kLength / 4; i += kThreads)
    as_float4(out)[first + i] = scale(row[threadIdx.x + i], factor);
}

// Only their launches differ.
__global__ void occupancy_before(const float* in, float* out) { normalise(in, out); }
__global__ void occupancy_after(const float* in, float* out) { normalise(in, out); }

void run(const Bench& bench) {
  constexpr size_t kCount = size_t{kRows} * kLength;
  const Random<float> in(kCount, 1);
  const auto out = device_array<float>(kCount);
  const Expected expected(kCount, 1e-5, [&](size_t i) {
    const size_t first = i / kLength * kLength;
    return in[i] / std::sqrt(dot(kLength, in, first, in, first) / kLength);
  });
  constexpr int kMaxBytes = kMaxLength * sizeof(float);
  constexpr int kRowBytes = kLength * sizeof(float);
  allow_shared_bytes(occupancy_before, kMaxBytes);
  bench.compare(
      expected, out.get(),
      [&] { occupancy_before<<<kRows, kThreads, kMaxBytes>>>(in.get(), out.get()); },
      [&] { occupancy_after<<<kRows, kThreads, kRowBytes>>>(in.get(), out.get()); });
  bench.put("bytes", 2.0 * kCount * sizeof(float));
}

}  // namespace ridgeline::recipes::occupancy
