// Pad a shared tile, so that its columns spread over the banks
//
// Shared memory has 32 banks, each a word wide. A column of a 32 x 32 tile lies in one bank, and
// reading it takes 32 turns. One unused word in each row moves every element to another bank. This
// transposes a batch of small matrices.

#include "recipes/harness.cuh"

namespace ridgeline::recipes::bank_conflicts {

constexpr int kSide = 32;
constexpr int kArea = kSide * kSide;
constexpr int kMatrices = 1 << 17;
constexpr int kWarps = 4;

template <int kPadding>
__device__ void transpose(const float* __restrict__ in, float* __restrict__ out) {
  __shared__ float tile[kSide][kSide + kPadding];
  const int x = threadIdx.x;
  const int y = threadIdx.y;
  const size_t first = size_t{blockIdx.x} * kArea + y * kSide + x;
  for (int i = 0; i < kSide; i += kWarps) tile[y + i][x] = in[first + i * kSide];
  __syncthreads();
  for (int i = 0; i < kSide; i += kWarps) out[first + i * kSide] = tile[x][y + i];
}

__global__ void bank_conflicts_before(const float* in, float* out) { transpose<0>(in, out); }
__global__ void bank_conflicts_after(const float* in, float* out) { transpose<1>(in, out); }

void run(const Bench& bench) {
  constexpr size_t kCount = size_t{kMatrices} * kArea;
  const Random<float> in(kCount, 1);
  const auto out = device_array<float>(kCount);
  const Expected expected(kCount, 0, [&](size_t i) {
    return in[i / kArea * kArea + i % kSide * kSide + i % kArea / kSide];
  });
  const dim3 block(kSide, kWarps);
  bench.compare(
      expected, out.get(),
      [&] { bank_conflicts_before<<<kMatrices, block>>>(in.get(), out.get()); },
      [&] { bank_conflicts_after<<<kMatrices, block>>>(in.get(), out.get()); });
  bench.put("bytes", 2.0 * kCount * sizeof(float));
}

}  // namespace ridgeline::recipes::bank_conflicts
