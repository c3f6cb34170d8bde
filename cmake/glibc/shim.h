#pragma once

// Functions go by their symbols here, to keep clear of what glibc's headers declare and redirect.

#ifdef __x86_64__
#define FIRST_VERSION "GLIBC_2.2.5"
#else
#define FIRST_VERSION "GLIBC_2.17"
#endif

/// Begins the definition of the function `name`, for the file being linked and no other.
#define SHIM(Result, name, parameters)                                    \
  [[gnu::visibility("hidden")]] Result shim_##name parameters asm(#name); \
  Result shim_##name parameters

/// Declares `first_NAME`: glibc's function `name`, in the version that every release has.
#define FIRST(Result, name, parameters)      \
  extern "C" Result first_##name parameters; \
  asm(".symver first_" #name ", " #name "@" FIRST_VERSION)
