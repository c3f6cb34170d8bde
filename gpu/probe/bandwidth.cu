// Bandwidth of each level of memory. Every access is 16 bytes wide and coalesced, with several in
// flight for each thread.

#include "probe/bench.cuh"

namespace ridgeline::probe {
namespace {

constexpr int kThreads = 256;

__global__ void fill(uint4* data) {
  const unsigned i = blockIdx.x * kThreads + threadIdx.x;
  data[i] = {scramble(i), scramble(~i), scramble(3 * i), scramble(5 * i)};
}

/// One tile for each block: the hardware's scheduler keeps the traffic in order, which DRAM likes.
template <int kEach>
__global__ void copy(const uint4* __restrict__ from, uint4* __restrict__ to) {
  const size_t first = size_t{blockIdx.x} * kThreads * kEach + threadIdx.x;
  uint4 held[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) held[i] = from[first + i * kThreads];
#pragma unroll
  for (int i = 0; i < kEach; ++i) to[first + i * kThreads] = held[i];
}

enum class Level { kShared, kL1, kL2 };

template <Level kLevel>
__device__ unsigned load(const uint4* at) {
  uint4 v;
  if constexpr (kLevel == Level::kShared) {
    const auto address = static_cast<unsigned>(__cvta_generic_to_shared(at));
    asm volatile("ld.volatile.shared.v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "r"(address));
  } else {
    v = kLevel == Level::kL1 ? __ldca(at) : __ldcg(at);
  }
  return v.x ^ v.y ^ v.z ^ v.w;
}

/// Each block reads `tiles` tiles, wrapping around a window whose size is `mask` + 1.
template <Level kLevel>
__global__ void read(const uint4* data, size_t mask, int tiles, unsigned* unused) {
  if constexpr (kLevel == Level::kShared) {
    __shared__ uint4 tile[4 * kThreads];
    for (int i = threadIdx.x; i < 4 * kThreads; i += kThreads) tile[i] = data[i];
    __syncthreads();
    data = tile;
  }
  const size_t first = size_t{blockIdx.x} * tiles * kThreads + threadIdx.x;
  unsigned sum = 0;
#pragma unroll 8
  for (int i = 0; i < tiles; ++i)
    sum += load<kLevel>(data + ((first + size_t{kThreads} * i) & mask));
  if (sum == 1) *unused = sum;  // keeps the loads alive
}

size_t power_of_two_below(size_t value) {
  size_t power = 1;
  while (2 * power <= value) power *= 2;
  return power;
}

}  // namespace

void probe_bandwidth(const Bench& bench) {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  check(cudaMemGetInfo(&free_bytes, &total_bytes));
  const size_t count =
      power_of_two_below(std::min(free_bytes / 4, size_t{4} << 30)) / sizeof(uint4);
  const auto from = device_array<uint4>(count);
  const auto to = device_array<uint4>(count);
  const auto unused = device_array<unsigned>(1);
  const auto blocks = static_cast<unsigned>(count / kThreads);
  gpu_seconds(50, [&] { fill<<<blocks, kThreads>>>(from.get()); });  // also wakes the clocks

  const auto gb_s = [](double bytes, auto launch) {
    return bytes / least_of(5, [&] { return gpu_seconds(4, launch); }) / 1e9;
  };
  const double bytes = static_cast<double>(count * sizeof(uint4));
  bench.put(
      "hbm_copy_gb_s",
      std::max(
          {gb_s(2 * bytes, [&] { copy<1><<<blocks, kThreads>>>(from.get(), to.get()); }),
           gb_s(2 * bytes, [&] { copy<2><<<blocks / 2, kThreads>>>(from.get(), to.get()); }),
           gb_s(2 * bytes, [&] { copy<4><<<blocks / 4, kThreads>>>(from.get(), to.get()); })}));
  bench.put("hbm_read_gb_s", gb_s(bytes, [&] {
              read<Level::kL2><<<blocks / 8, kThreads>>>(from.get(), count - 1, 8, unused.get());
            }));

  const int resident = bench.device.multiProcessorCount * 8;
  constexpr int kTiles = 4099;  // odd, so that blocks start all over the window
  const double cached_bytes = static_cast<double>(resident) * kTiles * kThreads * sizeof(uint4);
  const size_t l2_mask = power_of_two_below(bench.device.l2CacheSize / 3) / sizeof(uint4) - 1;
  constexpr size_t kSmallMask = 4 * kThreads - 1;
  bench.put("l2_gb_s", gb_s(cached_bytes, [&] {
              read<Level::kL2><<<resident, kThreads>>>(from.get(), l2_mask, kTiles, unused.get());
            }));
  bench.put("l1_gb_s", gb_s(cached_bytes, [&] {
              read<Level::kL1>
                  <<<resident, kThreads>>>(from.get(), kSmallMask, kTiles, unused.get());
            }));
  bench.put("shared_gb_s", gb_s(cached_bytes, [&] {
              read<Level::kShared>
                  <<<resident, kThreads>>>(from.get(), kSmallMask, kTiles, unused.get());
            }));
}

}  // namespace ridgeline::probe
