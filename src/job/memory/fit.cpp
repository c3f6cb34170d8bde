#include "job/memory/fit.h"

#include "base/numbers.h"
#include "machine/hardware/rates.h"

namespace ridgeline {
namespace {

constexpr double kContextMib = 700;
constexpr double kUsableShare = 0.95;

}  // namespace

double room_mib(double capacity_mib) { return kUsableShare * capacity_mib; }

double allocator_mib(const Gpu& gpu) { return memory_bytes(gpu) / kBytesPerMib - kContextMib; }

double spare_mib(const MemoryUse& use, const Gpu& gpu) {
  return room_mib(memory_bytes(gpu) / kBytesPerMib) - kContextMib - use.total_mib();
}

bool fits(const MemoryUse& use, const Gpu& gpu) { return spare_mib(use, gpu) >= 0; }

bool fits_with_stranded_cache(MemoryUse use, const Gpu& gpu) {
  use.kv_cache_mib *= 4.0 / 3;
  return fits(use, gpu);
}

}  // namespace ridgeline
