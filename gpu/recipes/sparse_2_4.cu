// Store two weights of every four, and let the tensor cores skip the zeros
//
// A matrix pruned to this pattern keeps half its values, and two bits for the place of each: 9/16
// of the bytes. Decoding is limited by reading the weights, so it gains nearly all of that. Large
// batches gain far less. Whether the model survives the pruning has to be tested.

#include "recipes/decode.cuh"

namespace ridgeline::recipes::sparse_2_4 {

using namespace decode;

/// Which two columns of a group of four are kept: the first in bits 0-1, the second in bits 2-3.
__host__ __device__ unsigned kept_places(size_t row, int group) {
  constexpr unsigned kSixChoices = 0xED9C84;
  return kSixChoices >> 4 * (random_bits(1, row * (kDepth / 4) + group) % 6) & 15;
}

struct Kept {
  __host__ __device__ float operator()(size_t row, int nth) const {
    return Uniform<half>{2}(row * (kDepth / 2) + nth);
  }
};

struct Pruned {
  __host__ __device__ float operator()(size_t row, int column) const {
    const int places = kept_places(row, column / 4);
    if (column % 4 == places % 4) return Kept()(row, column / 4 * 2);
    return column % 4 == places / 4 ? Kept()(row, column / 4 * 2 + 1) : 0;
  }
};

/// A lane's word for a step covers 16 columns, in row lane / 4 and then in the eighth row below.
__device__ unsigned places_word(size_t step, int lane) {
  const size_t row = step / kSteps * 16 + lane / 4;
  const int group = (step % kSteps * kStepColumns + lane % 4 * 16) / 4;
  unsigned word = 0;
  for (int i = 0; i < 8; ++i) word |= kept_places(row + i / 4 * 8, group + i % 4) << 4 * i;
  return word;
}

/// Adds a (16 x 32, pruned) times b (32 x 8). kHalf says which two lanes of every four have a's
/// places.
template <int kHalf>
__device__ void sparse_mma(float* sums, uint4 a, uint4 b, unsigned places) {
  asm("mma.sp"
#if CUDART_VERSION >= 12050
      "::ordered_metadata"
#endif
      ".sync.aligned.m16n8k32.row.col.f32.f16.f16.f32"
      " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9,%10,%11}, {%0,%1,%2,%3}, %12, %13;"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y), "r"(b.z), "r"(b.w), "r"(places),
        "n"(kHalf));
}

__global__ void __launch_bounds__(kThreads, 4)
    sparse_2_4_before(const unsigned* weights, const unsigned* tokens, float* out) {
  multiply_dense(weights, tokens, out);
}

__global__ void __launch_bounds__(kThreads, 4)
    sparse_2_4_after(const unsigned* kept, const unsigned* places, const unsigned* tokens,
                     float* out) {
  multiply_rows(tokens, out, [&](float* sums, size_t step, uint4 left, uint4 right) {
    const unsigned word = __ldcs(places + step * 32 + threadIdx.x % 32);
    sparse_mma<0>(sums, load_weights(kept, 2 * step), left, word);
    sparse_mma<1>(sums, load_weights(kept, 2 * step + 1), right, word);
  });
}

void run(const Bench& bench) {
  const auto dense = make_fragments<Pruned>();
  const auto kept = make_fragments<Kept>(kDepth / 2);
  const auto places = generate<unsigned>(
      kWeights / 32, [] __device__(size_t i) { return places_word(i / 32, i % 32); });
  const auto tokens = make_tokens();
  const auto out = device_array<float>(kOutputs);
  bench.compare(
      expected_product<Pruned>(), out.get(),
      [&] { sparse_2_4_before<<<kBlocks, kThreads>>>(dense.get(), tokens.get(), out.get()); },
      [&] {
        sparse_2_4_after<<<kBlocks, kThreads>>>(kept.get(), places.get(), tokens.get(), out.get());
      });
  bench.put("bytes", kWeights / 2 * sizeof(half) + kWeights / 8 + kOutputs * sizeof(float));
}

}  // namespace ridgeline::recipes::sparse_2_4
