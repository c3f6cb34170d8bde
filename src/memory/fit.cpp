#include "memory/fit.h"

#include "base/numbers.h"
#include "hardware/rates.h"

namespace ridgeline {
namespace {

constexpr double kContextMib = 700;
constexpr double kUsableShare = 0.95;

}  // namespace

double room_mib(double allocator_mib) { return kUsableShare * allocator_mib; }

bool fits(const MemoryUse& use, const Gpu& gpu) {
  return use.total_mib() + kContextMib <= room_mib(memory_bytes(gpu) / kBytesPerMib);
}

bool fits_with_stranded_cache(MemoryUse use, const Gpu& gpu) {
  use.kv_cache_mib *= 4.0 / 3;
  return fits(use, gpu);
}

}  // namespace ridgeline
