// From 2.34 a program's entry leaves its constructors to glibc. An older glibc runs them only
// through a function that it is given, and a newer one still accepts that.

#include "shim.h"

using Main = int(int, char**, char**);
using Constructor = void(int, char**, char**);
using Destructor = void();

// The linker sets these.
// NOLINTBEGIN(modernize-avoid-c-arrays)
[[gnu::visibility("hidden")]] extern Constructor* const kConstructors[] asm("__init_array_start");
[[gnu::visibility("hidden")]] extern Constructor* const kConstructorsEnd[] asm("__init_array_end");
// NOLINTEND(modernize-avoid-c-arrays)

namespace {

void construct(int count, char** arguments, char** environment) {
  for (Constructor* const* next = kConstructors; next != kConstructorsEnd; ++next)
    (*next)(count, arguments, environment);
}

}  // namespace

FIRST(int, __libc_start_main, (Main*, int, char**, Constructor*, Destructor*, Destructor*, void*));

SHIM(int, __libc_start_main,
     (Main * program, int count, char** arguments, Constructor* /*none*/, Destructor* destructor,
      Destructor* loader_destructor, void* stack_end)) {
  return first___libc_start_main(program, count, arguments, construct, destructor,
                                 loader_destructor, stack_end);
}
