// Before 2.33 these were inline calls to functions that also take the version of the structure.

#include "shim.h"

#ifdef __x86_64__
constexpr int kLayout = 1;
#else
constexpr int kLayout = 0;
#endif

FIRST(int, __xstat, (int, const char*, void*));
FIRST(int, __lxstat, (int, const char*, void*));
FIRST(int, __fxstat, (int, int, void*));

SHIM(int, stat, (const char* path, void* status)) { return first___xstat(kLayout, path, status); }
SHIM(int, lstat, (const char* path, void* status)) { return first___lxstat(kLayout, path, status); }
SHIM(int, fstat, (int file, void* status)) { return first___fxstat(kLayout, file, status); }

SHIM(int, stat64, (const char* path, void* status)) { return shim_stat(path, status); }
SHIM(int, lstat64, (const char* path, void* status)) { return shim_lstat(path, status); }
SHIM(int, fstat64, (int file, void* status)) { return shim_fstat(file, status); }
