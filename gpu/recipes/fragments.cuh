#pragma once

// The tensor cores work on fragments: 16 x 16 tiles spread over a warp. Each lane holds four pairs
// of neighbours. Pair p is in row lane / 4 + 8 * (p % 2), from column 2 * (lane % 4) + 8 * (p / 2).
// Operands pack a pair into a word; sums keep it as two floats.

#include <cuda_fp16.h>

namespace ridgeline::recipes {

__device__ inline unsigned as_word(half2 pair) { return reinterpret_cast<unsigned&>(pair); }
__device__ inline half2 as_pair(unsigned word) { return reinterpret_cast<half2&>(word); }
__device__ inline unsigned pack(float first, float second) {
  return as_word(__floats2half2_rn(first, second));
}

/// Adds a (16 x 16) times b (16 x 8) to four sums in each lane.
__device__ inline void mma(float* sums, uint4 a, unsigned b_top, unsigned b_bottom) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
      " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_top), "r"(b_bottom));
}

}  // namespace ridgeline::recipes
