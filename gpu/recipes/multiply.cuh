#pragma once

// Products of panels, by wgmma on Hopper and by mma.sync elsewhere. Warp w of the eight owns rows
// 16w to 16w + 15 of the result, as a row of fragments with eight sums each.

#include "recipes/fragments.cuh"
#include "recipes/panels.cuh"

namespace ridgeline::recipes {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/// wgmma's name for swizzled shared memory: its start, the distance to the next 64 columns (used
/// only when it transposes), and the distance to the next 8 rows.
__device__ inline unsigned long long describe_operand(unsigned address) {
  constexpr unsigned long long kLayout =
      (kPanelBytes / 16ULL) << 16 | (kSwizzleBytes / 16ULL) << 32 | 1ULL << 62;
  return kLayout | (address & 0x3FFFF) / 16;
}

/// wgmma uses registers in the background: the compiler must not move their other uses past here.
template <int kCount>
__device__ void pin(float (&sums)[kCount]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

template <int kCount>
__device__ void begin_products(float (&sums)[kCount]) {
  pin(sums);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

/// The other four warps keep the tensor cores busy during this wait.
template <int kCount>
__device__ void finish_products(float (&sums)[kCount]) {
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin(sums);
}

#define RIDGELINE_SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define RIDGELINE_SUMS_16(i) \
  RIDGELINE_SUMS_4(i), RIDGELINE_SUMS_4(i + 4), RIDGELINE_SUMS_4(i + 8), RIDGELINE_SUMS_4(i + 12)
#define RIDGELINE_SUMS_64(i)                                                  \
  RIDGELINE_SUMS_16(i), RIDGELINE_SUMS_16(i + 16), RIDGELINE_SUMS_16(i + 32), \
      RIDGELINE_SUMS_16(i + 48)
#define RIDGELINE_FIRST_64                                                               \
  "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,"   \
  "%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43," \
  "%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define RIDGELINE_SECOND_64                                                                     \
  "%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84,%85,"    \
  "%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106," \
  "%107,%108,%109,%110,%111,%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,"  \
  "%125,%126,%127"

__device__ inline void wgmma(float (&sums)[64], unsigned long long a, unsigned long long b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" RIDGELINE_FIRST_64
               "}, %64, %65, 1, 1, 1, 0, 0;"
               : RIDGELINE_SUMS_64(0)
               : "l"(a), "l"(b));
}

__device__ inline void wgmma(float (&sums)[128], unsigned long long a, unsigned long long b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {" RIDGELINE_FIRST_64
               "," RIDGELINE_SECOND_64 "}, %128, %129, 1, 1, 1, 0, 0;"
               : RIDGELINE_SUMS_64(0), RIDGELINE_SUMS_64(64)
               : "l"(a), "l"(b));
}

/// Here a is in registers, and the sum runs down b's columns, not along its rows.
__device__ inline void wgmma(float (&sums)[64], uint4 a, unsigned long long b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" RIDGELINE_FIRST_64
               "}, {%64,%65,%66,%67}, %68, 1, 1, 1, 1;"
               : RIDGELINE_SUMS_64(0)
               : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b));
}

/// sums += a * transpose(b). Both are kDepth columns wide, and b has 2 * kSums rows.
template <int kDepth, int kSums>
__device__ void multiply_panels(float (&sums)[kSums], unsigned a, unsigned b) {
  const auto a_start = describe_operand(a + warp_index() / 4 * 64 * kPanelRowBytes);
  const auto b_start = describe_operand(b);
  begin_products(sums);
#pragma unroll
  for (int k = 0; k < kDepth; k += 16) {
    const int offset_bytes = k / kPanelColumns * kPanelBytes + k % kPanelColumns * sizeof(half);
    wgmma(sums, a_start + offset_bytes / 16, b_start + offset_bytes / 16);
  }
  finish_products(sums);
}

/// sums += a * b, where a is a row of fragments, and b is two panels side by side.
__device__ inline void multiply_fragments(float (&sums)[64], uint4 (&a)[8], unsigned b) {
  const auto b_start = describe_operand(b);
#pragma unroll
  for (uint4& f : a) asm volatile("" : "+r"(f.x), "+r"(f.y), "+r"(f.z), "+r"(f.w)::"memory");
  begin_products(sums);
#pragma unroll
  for (int i = 0; i < 8; ++i) wgmma(sums, a[i], b_start + i * 16 * kPanelRowBytes / 16);
  finish_products(sums);
}

#else

/// The fragment at a row and column of panels that lie side by side. kTranspose turns each quarter.
template <bool kTranspose = false>
__device__ uint4 load_fragment(unsigned panels, int row, int column) {
  const int lane = threadIdx.x % 32;
  const unsigned address = piece_address(panels + column / kPanelColumns * kPanelBytes, lane % 16,
                                         column % kPanelColumns / 8 + lane / 16) +
                           row * kPanelRowBytes;
  uint4 f;
  if constexpr (kTranspose) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(f.x), "=r"(f.y), "=r"(f.z), "=r"(f.w)
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(f.x), "=r"(f.y), "=r"(f.z), "=r"(f.w)
                 : "r"(address)
                 : "memory");
  }
  return f;
}

template <int kDepth, int kSums>
__device__ void multiply_panels(float (&sums)[kSums], unsigned a, unsigned b) {
#pragma unroll 1
  for (int k = 0; k < kDepth; k += 16) {
    const uint4 left = load_fragment(a, threadIdx.x / 32 * 16, k);
#pragma unroll
    for (int i = 0; i < kSums / 8; ++i) {
      const uint4 right = load_fragment(b, 16 * i, k);
      mma(sums + 8 * i, left, right.x, right.z);
      mma(sums + 8 * i + 4, left, right.y, right.w);
    }
  }
}

__device__ inline void multiply_fragments(float (&sums)[64], uint4 (&a)[8], unsigned b) {
#pragma unroll
  for (int k = 0; k < 8; ++k) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const uint4 right = load_fragment<true>(b, 16 * k, 16 * i);
      mma(sums + 8 * i, a[k], right.x, right.y);
      mma(sums + 8 * i + 4, a[k], right.z, right.w);
    }
  }
}

#endif

/// Writes finish(sum, column) for the block's 128 rows as fp16. Neighbouring lanes first trade
/// pairs, so that four of them fill a 32-byte sector.
template <int kSums, typename Finish>
__device__ void store_sums(const float (&sums)[kSums], half* corner, size_t stride, Finish finish) {
  const int lane = threadIdx.x % 32;
  const bool odd = lane % 2;
  half* first = corner + (threadIdx.x / 32 * 16 + lane / 4) * stride + lane % 4 / 2 * 4 + odd * 8;
#pragma unroll
  for (int i = 0; i < kSums / 8; ++i) {
    const auto pair = [&](int p) {
      const int column = 16 * i + 2 * (lane % 4) + 8 * (p / 2);
      return pack(finish(sums[8 * i + 2 * p], column), finish(sums[8 * i + 2 * p + 1], column + 1));
    };
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const unsigned left = pair(lower);
      const unsigned right = pair(lower + 2);
      const unsigned traded = __shfl_xor_sync(kAllLanes, odd ? left : right, 1);
      *reinterpret_cast<uint2*>(first + 8 * lower * stride + 16 * i) =
          make_uint2(odd ? traded : left, odd ? right : traded);
    }
  }
}

struct Unchanged {
  __device__ float operator()(float sum, int /*column*/) const { return sum; }
};

}  // namespace ridgeline::recipes
