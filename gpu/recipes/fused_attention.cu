// Compute attention a tile at a time, and never store the score matrix
//
// Three kernels write, rewrite and read a score for every query and key. The online softmax needs
// only each row's largest score so far, and its total: when the largest grows, what has been summed
// is scaled down to match. So the scores can stay in registers.

#include "recipes/gemm.cuh"

namespace ridgeline::recipes::fused_attention {

constexpr int kHeads = 16;
constexpr int kLength = 4096;
constexpr int kHeadSize = 128;
constexpr int kRows = kHeads * kLength;
constexpr float kLog2Scale = 1.442695F / 11.313708F;  // log2(e) / sqrt(kHeadSize)

__device__ float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__global__ void __launch_bounds__(kPanelThreads, 1)
    fused_attention_before(const __grid_constant__ Gemm<256> queries_by_keys) {
  queries_by_keys.run();
}

/// One warp for each row, which it holds in registers.
__global__ void fused_attention_before_softmax(half* scores) {
  constexpr int kEach = kLength / 32;
  uint4* row = reinterpret_cast<uint4*>(scores) +
               (blockIdx.x * blockDim.y + threadIdx.y) * (kLength / 8) + threadIdx.x;
  uint4 words[kEach / 8];
  half2* mine = reinterpret_cast<half2*>(words);
  for (int i = 0; i < kEach / 8; ++i) words[i] = row[32 * i];
  half2 larger = mine[0];
#pragma unroll
  for (int i = 1; i < kEach / 2; ++i) larger = __hmax2(larger, mine[i]);
  const float largest = warp_max(__hmax(larger.x, larger.y));
  float total = 0;
#pragma unroll
  for (int i = 0; i < kEach / 2; ++i) {
    const float first = power_of_two((__low2float(mine[i]) - largest) * kLog2Scale);
    const float second = power_of_two((__high2float(mine[i]) - largest) * kLog2Scale);
    mine[i] = __floats2half2_rn(first, second);
    total += first + second;
  }
  const half2 share = __float2half2_rn(1 / warp_sum(total));
#pragma unroll
  for (int i = 0; i < kEach / 2; ++i) mine[i] = __hmul2(mine[i], share);
  for (int i = 0; i < kEach / 8; ++i) row[32 * i] = words[i];
}

__global__ void __launch_bounds__(kPanelThreads, 1)
    fused_attention_before_values(const __grid_constant__ Gemm<128> weights_by_values) {
  weights_by_values.run();
}

/// A lane has a part of two rows, each shared by four lanes. This says which of them sum i is in.
__device__ constexpr int row_of(int i) { return i / 2 % 2; }

struct OnlineSoftmax {
  float largest[2] = {-INFINITY, -INFINITY};
  float total[2] = {};  // of this lane's weights

  /// Turns a tile of scores into weights, and brings `sums` to the same scale.
  __device__ void weigh(float (&scores)[64], float (&sums)[64]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float top = -INFINITY;
#pragma unroll
      for (int i = 0; i < 64; ++i)
        if (row_of(i) == row) top = fmaxf(top, scores[i]);
      top = fmaxf(largest[row], warp_max<4>(top) * kLog2Scale);
      const float shrink = power_of_two(largest[row] - top);
      largest[row] = top;
      total[row] *= shrink;
#pragma unroll
      for (int i = 0; i < 64; ++i) {
        if (row_of(i) != row) continue;
        scores[i] = power_of_two(scores[i] * kLog2Scale - top);
        total[row] += scores[i];
        sums[i] *= shrink;
      }
    }
  }

  __device__ void normalise(float (&sums)[64]) const {
    const float share[] = {1 / warp_sum<4>(total[0]), 1 / warp_sum<4>(total[1])};
#pragma unroll
    for (int i = 0; i < 64; ++i) sums[i] *= share[row_of(i)];
  }
};

/// A block keeps 128 queries, and their head's keys and values pass by, 128 at a time.
__global__ void __launch_bounds__(kPanelThreads, 1)
    fused_attention_after(const __grid_constant__ Matrix q, const __grid_constant__ Matrix k,
                          const __grid_constant__ Matrix v, half* out) {
  Ring<2, 1> kept(first_panel());
  Ring<2> passing(first_panel() + 2 * kPanelBytes);
  const int first_query = blockIdx.x * kPanelRows;
  if (warp_index() == kMultiplyingWarps) {
    kept.push({{&q, first_query, 0}, {&q, first_query, kPanelColumns}});
    const int first_key = first_query / kLength * kLength;
    for (int key = first_key; key < first_key + kLength; key += kPanelRows) {
      passing.push({{&k, key, 0}, {&k, key, kPanelColumns}});
      passing.push({{&v, key, 0}, {&v, key, kPanelColumns}});
    }
  } else {
    const unsigned queries = kept.front();
    OnlineSoftmax softmax;
    float sums[64] = {};
#pragma unroll 1
    for (int key = 0; key < kLength; key += kPanelRows) {
      float scores[64] = {};
      multiply_panels<kHeadSize>(scores, queries, passing.front());
      passing.pop();
      softmax.weigh(scores, sums);
      uint4 weights[8];  // one product's sums are laid out just as the next one's operand
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float* w = scores + 8 * i;
        weights[i] = {pack(w[0], w[1]), pack(w[2], w[3]), pack(w[4], w[5]), pack(w[6], w[7])};
      }
      multiply_fragments(sums, weights, passing.front());
      passing.pop();
    }
    softmax.normalise(sums);
    store_sums(sums, out + first_query * kHeadSize, kHeadSize, Unchanged());
  }
  __syncthreads();  // the fetching warp must outlive its copies
}

void run(const Bench& bench) {
  constexpr int kCount = kRows * kHeadSize;
  constexpr int kHeadCount = kLength * kHeadSize;
  // Large queries make the weights uneven, so that a wrong one shows.
  const Random<half> q(kCount, 1, 8), k(kCount, 2), v(kCount, 3);
  const auto out = device_array<half>(kCount);
  const auto reference = [&](size_t i) {
    const size_t head = i / kHeadCount * kHeadCount;
    double sum = 0;
    double total = 0;
    for (size_t key = head; key < head + kHeadCount; key += kHeadSize) {
      const double score = dot(kHeadSize, q, i / kHeadSize * kHeadSize, k, key);
      const double weight = std::exp(score / std::sqrt(kHeadSize));
      sum += weight * v[key + i % kHeadSize];
      total += weight;
    }
    return sum / total;
  };
  const Expected expected(kCount, 2e-2, reference, 48);

  const auto scores = device_array<half>(size_t{kRows} * kLength);
  const auto v_transposed = generate<half>(kCount, [value = v.value] __device__(size_t i) {
    return value(i / kHeadCount * kHeadCount + i % kLength * kHeadSize + i % kHeadCount / kLength);
  });
  const Gemm<256> first(bench, q.get(), k.get(), scores.get(), kLength, kLength, kHeadSize, kHeads);
  const Gemm<128> second(bench, scores.get(), v_transposed.get(), out.get(), kLength, kHeadSize,
                         kLength, kHeads);
  const auto before = [&] {
    launch_gemm(bench, fused_attention_before, first);
    fused_attention_before_softmax<<<kRows / 4, dim3(32, 4)>>>(scores.get());
    launch_gemm(bench, fused_attention_before_values, second);
  };

  const Matrix values = describe_matrix(bench, v.get(), kRows, kHeadSize);
  const int bytes = panel_memory_bytes(2 + 2 * ring_stages(bench.device.major == 9));
  allow_shared_bytes(fused_attention_after, bytes);
  bench.compare(expected, out.get(), before, [&] {
    fused_attention_after<<<kRows / kPanelRows, kPanelThreads, bytes>>>(first.a, first.b, values,
                                                                        out.get());
  });
  bench.put_flop(4.0 * kRows * kLength * kHeadSize, "fp16_tensor");
}

}  // namespace ridgeline::recipes::fused_attention
