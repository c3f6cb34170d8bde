// Latency, by one thread following a ring of indices, one to a cache line. As the ring outgrows a
// cache the time of a hop steps up, which gives the size that one SM can really use.

#include "probe/bench.cuh"

namespace ridgeline::probe {
namespace {

constexpr unsigned kLineWords = 128 / sizeof(unsigned);
constexpr unsigned kTimedHops = 4096;

__global__ void make_ring(unsigned* ring, unsigned lines) {
  const unsigned line = blockIdx.x * blockDim.x + threadIdx.x;
  if (line < lines) ring[line * kLineWords] = (line + 1) % lines * kLineWords;
}

__device__ void time_hops(const unsigned* ring, unsigned warming_hops, long long* result) {
  unsigned at = 0;
  for (unsigned i = 0; i < warming_hops; ++i) at = ring[at];
  const long long start = clock64();
  for (unsigned i = 0; i < kTimedHops; ++i) at = ring[at];
  result[1] = at;
  result[0] = clock64() - start;
}

__global__ void chase(const unsigned* ring, unsigned lines, long long* result) {
  time_hops(ring, lines, result);
}

__global__ void chase_shared(long long* result) {
  constexpr unsigned kWords = 1024;
  __shared__ unsigned ring[kWords];
  for (unsigned i = 0; i < kWords; ++i) ring[i] = (i + 33) % kWords;
  time_hops(ring, kWords, result);
}

}  // namespace

void probe_latency(const Bench& bench) {
  const double l2_bytes = bench.device.l2CacheSize;
  const auto ring = device_array<unsigned>(static_cast<size_t>(3 * l2_bytes) / sizeof(unsigned));
  const auto result = device_array<long long>(2);
  const auto read_cycles = [&] {
    long long cycles = 0;
    check(cudaGetLastError());
    check(cudaMemcpy(&cycles, result.get(), sizeof(cycles), cudaMemcpyDeviceToHost));
    return static_cast<double>(cycles) / kTimedHops;
  };
  const auto cycles_at = [&](double bytes) {
    const auto lines = static_cast<unsigned>(bytes / 128);
    make_ring<<<lines / 256 + 1, 256>>>(ring.get(), lines);
    chase<<<1, 1>>>(ring.get(), lines, result.get());
    return read_cycles();
  };
  /// The ring at which a hop takes halfway between a hit's time and a miss's.
  const auto capacity = [&](double fits_bytes, double spills_bytes, double halfway_cycles) {
    while (spills_bytes > 1.03 * fits_bytes) {
      const double middle = (fits_bytes + spills_bytes) / 2;
      (cycles_at(middle) < halfway_cycles ? fits_bytes : spills_bytes) = middle;
    }
    return fits_bytes;
  };

  chase_shared<<<1, 1>>>(result.get());
  bench.put("shared_latency_cycles", read_cycles());
  const double l1 = cycles_at(8 << 10);
  const double l2 = cycles_at(1 << 20);
  const double hbm = cycles_at(3 * l2_bytes);
  bench.put("l1_latency_cycles", l1);
  bench.put("l2_latency_cycles", l2);
  bench.put("hbm_latency_cycles", hbm);
  bench.put("l1_usable_kib", capacity(8 << 10, 1 << 20, (l1 + l2) / 2) / (1 << 10));
  bench.put("l2_usable_mib", capacity(1 << 20, 3 * l2_bytes, (l2 + hbm) / 2) / (1 << 20));
}

}  // namespace ridgeline::probe
