#pragma once

// Copies into shared memory that run in the background, and the barrier that says when they have
// landed. Addresses of type unsigned are in shared memory.

namespace ridgeline::recipes {

#if __CUDA_ARCH__ >= 900
constexpr bool kHasTma = true;
#else
constexpr bool kHasTma = false;
#endif

__device__ inline unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

/// An mbarrier, to be declared __shared__. A round ends when all its arrivals, and all the bytes
/// announced, are in; then the next begins.
class Barrier {
 public:
  /// For one thread to call, before a __syncthreads().
  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
    if constexpr (kHasTma) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

  __device__ void arrive() {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(address())
                 : "memory");
  }

  /// Arrives, and holds the round open until TMA has delivered this much.
  __device__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes)
                 : "memory");
  }

  /// Arrives once this thread's calls of copy_16_bytes have landed.
  __device__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address()) : "memory");
  }

  /// Waits for the end of a round, counted from 0. A mistake in the counting ends the kernel with
  /// an error after some seconds, instead of hanging the GPU.
  __device__ void wait(unsigned round) {
    constexpr long long kPatienceCycles = 20'000'000'000;
    if (has_ended(round)) return;
    const long long start = clock64();
    while (!has_ended(round))
      if (clock64() - start > kPatienceCycles) __trap();
  }

  __device__ unsigned address() const { return shared_address(&state_); }

 private:
  __device__ bool has_ended(unsigned round) {
    unsigned ended;
    asm volatile(
        "{ .reg .pred ended;"
#if __CUDA_ARCH__ >= 900
        "mbarrier.try_wait.parity.shared.b64 ended, [%1], %2;"
#else
        "mbarrier.test_wait.parity.shared.b64 ended, [%1], %2;"
#endif
        "selp.u32 %0, 1, 0, ended; }"
        : "=r"(ended)
        : "r"(address()), "r"(round % 2)
        : "memory");
    return ended;
  }

  unsigned long long state_;
};

/// cp.async, from Ampere on: each thread moves its own part.
__device__ inline void copy_16_bytes(unsigned to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to),
               "l"(__cvta_generic_to_global(from))
               : "memory");
}

/// TMA, from Hopper on: one thread asks for a whole range.
__device__ inline void copy_in_bulk(unsigned to, const void* from, int bytes, Barrier& landed) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(to),
      "l"(__cvta_generic_to_global(from)), "r"(bytes), "r"(landed.address())
      : "memory");
}

}  // namespace ridgeline::recipes
