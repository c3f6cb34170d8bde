#pragma once

#include <dlfcn.h>

/// The function that a stand-in hides: glibc's, or that of a library preloaded after this one.
#define NEXT(name)                                                             \
  ([] {                                                                        \
    static const auto hidden =                                                 \
        reinterpret_cast<decltype(&stand_in_##name)>(dlsym(RTLD_NEXT, #name)); \
    return hidden;                                                             \
  }())
