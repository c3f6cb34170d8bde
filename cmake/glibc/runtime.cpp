// What GCC's own libraries use if the glibc that they were built for has it.

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <span>

#include "shim.h"

/// False is always safe: counts are then kept with atomic operations.
[[gnu::visibility("hidden")]] char is_single_threaded asm("__libc_single_threaded") = 0;

SHIM(uint32_t, arc4random, ()) {
  uint32_t bits = 0;
  if (getentropy(&bits, sizeof bits) != 0) std::abort();  // as glibc does
  return bits;
}

#if __GLIBC_PREREQ(2, 35)

/// Of the result, the unwinder reads only where the tables for the code at `address` are.
SHIM(int, _dl_find_object, (void* address, dl_find_object* result)) {
  struct Search {
    uintptr_t address = 0;
    uintptr_t tables = 0;
  } search{reinterpret_cast<uintptr_t>(address)};
  const auto visit = [](dl_phdr_info* object, size_t /*size*/, void* data) {
    Search& wanted = *static_cast<Search*>(data);
    wanted.tables = 0;
    int holds_address = 0;
    for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      const uintptr_t start = object->dlpi_addr + segment.p_vaddr;
      if (segment.p_type == PT_LOAD && wanted.address - start < segment.p_memsz) holds_address = 1;
      if (segment.p_type == PT_GNU_EH_FRAME) wanted.tables = start;
    }
    return holds_address;
  };
  if (dl_iterate_phdr(visit, &search) == 0) return -1;
  *result = {};
  result->dlfo_eh_frame =
      reinterpret_cast<void*>(search.tables);  // NOLINT(performance-no-int-to-ptr)
  return 0;
}

#endif
