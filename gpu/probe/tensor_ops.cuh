#pragma once

// The tensor cores' instructions, as steps for `repeat` in arithmetic.cu. Each has the registers
// that it accumulates in, and says how many FLOPs one call makes for each thread.

#include "probe/bench.cuh"

namespace ridgeline::probe {

enum class Type { kTf32, kFp16, kBf16, kFp8, kInt8 };

/// Bytes of an element. Every instruction here is 32 bytes deep.
constexpr int bytes_of(Type type) { return type == Type::kTf32 ? 4 : type <= Type::kBf16 ? 2 : 1; }

/// Random bits that are small finite numbers in every type: each byte's top exponent bit is clear.
__device__ inline unsigned operand_bits(unsigned seed) { return scramble(seed) & 0xBFBFBFBFU; }

/// A warp's 16 x 8 product, in four independent chains.
template <Type kType>
struct WarpMma {
  static constexpr int kChains = 4;
  static constexpr double kFlop = kChains * 2.0 * 16 * 8 * (32 / bytes_of(kType)) / 32;
  unsigned a = operand_bits(threadIdx.x);
  unsigned b = operand_bits(~threadIdx.x);
  unsigned sums[kChains * 4] = {};

#define RIDGELINE_MMA(shape_and_types)                                  \
  asm volatile("mma.sync.aligned." shape_and_types                      \
               " {%0,%1,%2,%3}, {%4,%5,%5,%4}, {%5,%4}, {%0,%1,%2,%3};" \
               : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])         \
               : "r"(a), "r"(b))

  __device__ void step() {
#pragma unroll
    for (int chain = 0; chain < kChains; ++chain) {
      [[maybe_unused]] unsigned* d = sums + 4 * chain;
#if __CUDA_ARCH__ >= 800
      if constexpr (kType == Type::kTf32) RIDGELINE_MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
      if constexpr (kType == Type::kFp16) RIDGELINE_MMA("m16n8k16.row.col.f32.f16.f16.f32");
      if constexpr (kType == Type::kBf16) RIDGELINE_MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
      if constexpr (kType == Type::kInt8) RIDGELINE_MMA("m16n8k32.row.col.s32.s8.s8.s32");
#endif
#if __CUDA_ARCH__ >= 890 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204
      if constexpr (kType == Type::kFp8) RIDGELINE_MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32");
#endif
    }
  }
  __device__ void finish() {}
};

/// The same in fp64. Hopper needs the larger shape to reach its peak.
template <bool kLarge>
struct WarpMmaFp64 {
  static constexpr int kChains = 4;
  static constexpr double kFlop = kChains * 2.0 * (kLarge ? 16 * 8 * 8 : 8 * 8 * 4) / 32;
  double a = scramble(threadIdx.x) * 1e-10;
  double b = scramble(~threadIdx.x) * 1e-10;
  double sums[kChains * 4] = {};

  __device__ void step() {
#pragma unroll
    for (int chain = 0; chain < kChains; ++chain) {
      [[maybe_unused]] double* d = sums + 4 * chain;
#if __CUDA_ARCH__ >= 900
      if constexpr (kLarge) {
        asm volatile(
            "mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5,%5,%4}, "
            "{%5,%4}, {%0,%1,%2,%3};"
            : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
            : "d"(a), "d"(b));
      }
#endif
#if __CUDA_ARCH__ >= 800
      if constexpr (!kLarge) {
        asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
                     : "+d"(d[0]), "+d"(d[1])
                     : "d"(a), "d"(b));
      }
#endif
    }
  }
  __device__ void finish() {}
};

/// Hopper's asynchronous 64 x 128 product, by four warps, from shared memory. Only this reaches its
/// peak.
template <Type kType>
struct WarpGroupMma {
  static constexpr int kInFlight = 4;
  static constexpr double kFlop = kInFlight * 2.0 * 64 * 128 * (32 / bytes_of(kType)) / 128;
  static constexpr int kAWords = 64 * 32 / 4;
  static constexpr int kBWords = 128 * 32 / 4;
  unsigned long long a = 0;
  unsigned long long b = 0;
  unsigned sums[64] = {};

  /// Unswizzled: blocks of 8 rows by 16 bytes, 128 bytes apart along k and 256 along the rows.
  __device__ static unsigned long long describe(const unsigned* tile) {
    return (__cvta_generic_to_shared(tile) & 0x3FFFF) >> 4 | (128ULL >> 4) << 16 |
           (256ULL >> 4) << 32;
  }

  __device__ WarpGroupMma() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    __shared__ alignas(128) unsigned tiles[kAWords + kBWords];
    for (int i = threadIdx.x; i < kAWords + kBWords; i += blockDim.x) tiles[i] = operand_bits(i);
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    a = describe(tiles);
    b = describe(tiles + kAWords);
#endif
  }

#define RIDGELINE_SUMS_4(i) "+r"(sums[i]), "+r"(sums[i + 1]), "+r"(sums[i + 2]), "+r"(sums[i + 3])
#define RIDGELINE_SUMS_16(i) \
  RIDGELINE_SUMS_4(i), RIDGELINE_SUMS_4(i + 4), RIDGELINE_SUMS_4(i + 8), RIDGELINE_SUMS_4(i + 12)
#define RIDGELINE_WGMMA(depth_and_types, flags)                                      \
  asm volatile("wgmma.mma_async.sync.aligned.m64n128" depth_and_types                \
               " {"                                                                  \
               "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"              \
               "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,"    \
               "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,"    \
               "%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"     \
               "}, %64, %65, 1" flags ";"                                            \
               : RIDGELINE_SUMS_16(0), RIDGELINE_SUMS_16(16), RIDGELINE_SUMS_16(32), \
                 RIDGELINE_SUMS_16(48)                                               \
               : "l"(a), "l"(b))

  __device__ void step() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if constexpr (kType == Type::kTf32) RIDGELINE_WGMMA("k8.f32.tf32.tf32", ", 1, 1");
      if constexpr (kType == Type::kFp16) RIDGELINE_WGMMA("k16.f32.f16.f16", ", 1, 1, 0, 0");
      if constexpr (kType == Type::kBf16) RIDGELINE_WGMMA("k16.f32.bf16.bf16", ", 1, 1, 0, 0");
      if constexpr (kType == Type::kFp8) RIDGELINE_WGMMA("k32.f32.e4m3.e4m3", ", 1, 1");
      if constexpr (kType == Type::kInt8) RIDGELINE_WGMMA("k32.s32.s8.s8", "");
    }
    // The block's other warp group keeps the tensor cores busy during this wait.
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
#endif
  }
};

}  // namespace ridgeline::probe
