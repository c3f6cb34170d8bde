#pragma once

// These libraries stand in for glibc's functions, so they call the kernel themselves. Inside them a
// failure is a negative errno, and `errno` is set only on the way out.

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>
#include <cerrno>
#include <type_traits>

#include "capture/isolation/changes.h"

/// Defines the function that the job gets when it asks for glibc's `name`.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define STAND_IN(result, name, parameters)                                                    \
  extern "C" [[gnu::visibility("default")]] result stand_in_##name parameters __asm__(#name); \
  result stand_in_##name parameters

/// Gives a stand-in another of glibc's names.
#define ALSO(other, name)                  \
  extern "C" [[gnu::visibility("default"), \
               gnu::alias(#name)]] decltype(stand_in_##name) stand_in_##other __asm__(#other)
// NOLINTEND(bugprone-macro-parentheses)

namespace ridgeline::preload {

using Arguments = std::array<long, 6>;

inline long system_call(long number, const Arguments& with) {
#ifdef __x86_64__
  register long r10 asm("r10") = with[3];
  register long r8 asm("r8") = with[4];
  register long r9 asm("r9") = with[5];
  asm volatile("syscall"
               : "+a"(number)
               : "D"(with[0]), "S"(with[1]), "d"(with[2]), "r"(r10), "r"(r8), "r"(r9)
               : "rcx", "r11", "memory");
  return number;
#else
  const auto [a, b, c, d, e, f] = with;
  register long x8 asm("x8") = number;
  register long x0 asm("x0") = a;
  register long x1 asm("x1") = b;
  register long x2 asm("x2") = c;
  register long x3 asm("x3") = d;
  register long x4 asm("x4") = e;
  register long x5 asm("x5") = f;
  asm volatile("svc 0"
               : "+r"(x0)
               : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
               : "memory");
  return x0;
#endif
}

template <typename T>
long as_word(T value) {
  if constexpr (std::is_pointer_v<T> || std::is_null_pointer_v<T>) {
    return reinterpret_cast<long>(value);
  } else {
    return static_cast<long>(value);
  }
}

template <typename... Words>
long kernel(long number, Words... words) {
  static_assert(sizeof...(words) < 6);
  Arguments with{as_word(words)...};
  with[5] = isolation::kLibraryCall;
  return system_call(number, with);
}

/// As glibc reports it.
template <typename Result = int>
Result finish(long result) {
  if (result >= 0) return static_cast<Result>(result);
  errno = static_cast<int>(-result);
  return -1;
}

inline std::nullptr_t fail(long fault) {
  errno = static_cast<int>(-fault);
  return nullptr;
}

using Status = struct stat;

inline long status_of(int folder, const char* path, Status& status) {
  return kernel(SYS_newfstatat, folder, path, &status, AT_SYMLINK_NOFOLLOW);
}

/// With no flags it is the older call, which every kernel has.
inline long rename_in_kernel(int from_folder, const char* from, int to_folder, const char* to,
                             unsigned flags) {
  return kernel(flags == 0 ? SYS_renameat : SYS_renameat2, from_folder, from, to_folder, to, flags);
}

class Descriptor {
 public:
  Descriptor(int folder, const char* path, int flags, mode_t mode = 0)
      : number_(static_cast<int>(kernel(SYS_openat, folder, path, flags | O_CLOEXEC, mode))) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) kernel(SYS_close, number_);
  }

  /// Or the failure to open it.
  int operator*() const { return number_; }

 private:
  int number_;
};

}  // namespace ridgeline::preload
