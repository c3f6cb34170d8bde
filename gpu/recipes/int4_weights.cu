// Keep weights in four bits, and widen them in registers
//
// Decoding is limited by reading the weights, so a quarter of the bytes takes little more than a
// quarter of the time, as long as widening them is cheap. Every 64 weights of a row share a scale.
// Whether the model survives the rounding has to be tested.

#include "recipes/decode.cuh"

namespace ridgeline::recipes::int4_weights {

using namespace decode;

/// From 0 to 15, standing for -8 to 7.
__host__ __device__ unsigned level_of(size_t row, int column) {
  return random_bits(1, row * kDepth + column) % 16;
}

__host__ __device__ float scale_of(size_t row, int column) {
  return (64 + random_bits(2, row * kSteps + column / kStepColumns) % 64) / 1024.0F;
}

struct Widened {
  __host__ __device__ float operator()(size_t row, int column) const {
    return (level_of(row, column) - 8.0F) * scale_of(row, column);
  }
};

/// A lane's part of a fragment. The two levels of a pair lie 16 bits apart, ready for `widen`.
__device__ unsigned levels_word(size_t fragment, int lane) {
  unsigned word = 0;
  for (int pair = 0; pair < 4; ++pair) {
    const auto [row, column] = place_of(fragment, lane, pair);
    word |= (level_of(row, column) | level_of(row, column + 1) << 16) << 4 * pair;
  }
  return word;
}

/// Two weights. A level placed where an fp16 number counts ones is added to that number, so
/// no conversion is needed: 1024 counts them from bit 0, and 64 from bit 4.
template <int kBit>
__device__ unsigned widen_pair(unsigned word, half2 scale) {
  constexpr float kBase = 1024 >> kBit;
  unsigned raised;  // (word & mask) | base, which the compiler would make two instructions
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;"
      : "=r"(raised)
      : "r"(word), "n"(0x000F000F << kBit), "r"(pack(kBase, kBase)));
  return as_word((as_pair(raised) - __float2half2_rn(kBase + 8)) * scale);
}

/// `scales` are those of the lane's two rows.
__device__ uint4 widen(unsigned word, half2 scales) {
  const half2 upper = __low2half2(scales);
  const half2 lower = __high2half2(scales);
  return {widen_pair<0>(word, upper), widen_pair<4>(word, lower), widen_pair<0>(word >> 8, upper),
          widen_pair<4>(word >> 8, lower)};
}

__global__ void __launch_bounds__(kThreads, 4)
    int4_weights_before(const unsigned* weights, const unsigned* tokens, float* out) {
  multiply_dense(weights, tokens, out);
}

__global__ void __launch_bounds__(kThreads, 4)
    int4_weights_after(const unsigned* levels, const unsigned* scales, const unsigned* tokens,
                       float* out) {
  multiply_rows(tokens, out, [&](float* sums, size_t step, uint4 left, uint4 right) {
    const uint4 words = load_weights(levels, step);
    const half2 both = as_pair(__ldcs(scales + threadIdx.x % 32 / 4 + step * 8));
    mma(sums, widen(words.x, both), left.x, left.y);
    mma(sums, widen(words.y, both), left.z, left.w);
    mma(sums, widen(words.z, both), right.x, right.y);
    mma(sums, widen(words.w, both), right.z, right.w);
  });
}

void run(const Bench& bench) {
  constexpr size_t kScales = kWeights / kStepColumns;
  const auto dense = make_fragments<Widened>();
  const auto levels = generate<unsigned>(kWeights / 8, [] __device__(size_t i) {
    return levels_word(i / 128 * 4 + i % 4, i / 4 % 32);
  });
  const auto scales = generate<unsigned>(kScales / 2, [] __device__(size_t i) {
    const auto [row, column] = place_of(i / 8 * 4, i % 8 * 4, 0);
    return pack(scale_of(row, column), scale_of(row + 8, column));
  });
  const auto tokens = make_tokens();
  const auto out = device_array<float>(kOutputs);
  bench.compare(
      expected_product<Widened>(), out.get(),
      [&] { int4_weights_before<<<kBlocks, kThreads>>>(dense.get(), tokens.get(), out.get()); },
      [&] {
        int4_weights_after<<<kBlocks, kThreads>>>(levels.get(), scales.get(), tokens.get(),
                                                  out.get());
      });
  bench.put("bytes", kWeights / 2 + kScales * sizeof(half) + kOutputs * sizeof(float));
}

}  // namespace ridgeline::recipes::int4_weights
