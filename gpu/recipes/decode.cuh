#pragma once

// A language model's last layer while it decodes: a huge matrix of weights times eight tokens. Each
// weight is used once, so the time is that of reading them. They are stored as the tensor cores
// want them: fragment after fragment along 16 rows, and in each fragment lane after lane.

#include "recipes/fragments.cuh"
#include "recipes/harness.cuh"
#include "recipes/vectors.cuh"

namespace ridgeline::recipes::decode {

constexpr size_t kRows = 262144;
constexpr int kDepth = 4096;
constexpr int kTokens = 8;
constexpr size_t kWeights = kRows * kDepth;
constexpr size_t kOutputs = kRows * kTokens;
constexpr int kStepColumns = 64;  // what a warp takes at a time
constexpr int kSteps = kDepth / kStepColumns;
constexpr int kBlocks = kRows / 16;
constexpr int kWarps = 8;
constexpr int kThreads = 32 * kWarps;

struct Place {
  size_t row;
  int column;
};

/// Where a lane's pair begins, in a matrix of so many columns.
__device__ inline Place place_of(size_t fragment, int lane, int pair, int columns = kDepth) {
  return {fragment / (columns / 16) * 16 + lane / 4 + 8 * (pair % 2),
          static_cast<int>(fragment % (columns / 16)) * 16 + 2 * (lane % 4) + 8 * (pair / 2)};
}

/// Word i of a matrix whose elements are weight(row, column), as fp16 fragments.
template <typename Weight>
struct FragmentWord {
  int columns;
  __device__ unsigned operator()(size_t i) const {
    const auto [row, column] = place_of(i / 128, i / 4 % 32, i % 4, columns);
    return pack(Weight()(row, column), Weight()(row, column + 1));
  }
};

template <typename Weight>
auto make_fragments(int columns = kDepth) {
  return generate<unsigned>(kRows * columns / 2, FragmentWord<Weight>{columns});
}

__host__ __device__ inline float activation(int token, int column) {
  return Uniform<half>{9}(token * kDepth + column);
}

/// For every 32 columns, a lane holds four pairs of token lane / 4, eight columns apart.
struct TokenWord {
  __device__ unsigned operator()(size_t i) const {
    const int lane = i / 4 % 32;
    const int column = i / 128 * 32 + 2 * (lane % 4) + 8 * (i % 4);
    return pack(activation(lane / 4, column), activation(lane / 4, column + 1));
  }
};

inline auto make_tokens() { return generate<unsigned>(kTokens * kDepth / 2, TokenWord()); }

template <typename Weight>
Expected expected_product() {
  return {kOutputs, 1e-3, [](size_t i) {
            double sum = 0;
            for (int column = 0; column < kDepth; ++column)
              sum += Weight()(i / kTokens, column) * activation(i % kTokens, column);
            return sum;
          }};
}

/// A lane's 16 bytes of the nth 512. Weights are marked as read once, which keeps the tokens in L1.
__device__ inline uint4 load_weights(const unsigned* weights, size_t n) {
  return __ldcs(reinterpret_cast<const uint4*>(weights) + threadIdx.x % 32 + n * 32);
}

/// A block's 16 rows. Its warps share out the steps, and call multiply(sums, step, left, right) for
/// each, with the tokens of its two halves. Steps are numbered through the whole matrix.
template <typename Multiply>
__device__ void multiply_rows(const unsigned* tokens, float* out, Multiply multiply) {
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  float sums[4] = {};
  const size_t first_step = size_t{blockIdx.x} * kSteps + warp;
  const uint4* mine = reinterpret_cast<const uint4*>(tokens) + warp * 64 + lane;
#pragma unroll
  for (int i = 0; i < kSteps; i += kWarps)
    multiply(sums, first_step + i, __ldg(mine + 64 * i), __ldg(mine + 64 * i + 32));
  __shared__ float2 parts[kWarps][64];
  parts[warp][lane] = {sums[0], sums[1]};
  parts[warp][32 + lane] = {sums[2], sums[3]};
  __syncthreads();
  if (threadIdx.x >= 64) return;
  float2 total = {};
  for (const auto& part : parts)
    total = {total.x + part[threadIdx.x].x, total.y + part[threadIdx.x].y};
  reinterpret_cast<float2*>(out)[blockIdx.x * 64 + threadIdx.x] = total;
}

__device__ inline void multiply_dense(const unsigned* weights, const unsigned* tokens, float* out) {
  multiply_rows(tokens, out, [&](float* sums, size_t step, uint4 left, uint4 right) {
    mma(sums, load_weights(weights, 4 * step), left.x, left.y);
    mma(sums, load_weights(weights, 4 * step + 1), left.z, left.w);
    mma(sums, load_weights(weights, 4 * step + 2), right.x, right.y);
    mma(sums, load_weights(weights, 4 * step + 3), right.z, right.w);
  });
}

}  // namespace ridgeline::recipes::decode
