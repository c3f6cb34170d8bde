// Stand-ins for glibc's functions on a file's size, mode, owner, times and extended attributes.

#include <sys/time.h>
#include <utime.h>

#include "operations.h"

namespace ridgeline::preload {
namespace {

int set_rough_times(int base, const char* path, const timeval* times, int flags) {
  if (times == nullptr) return finish(set_times_at(base, path, nullptr, flags));
  const std::array fine{timespec{times[0].tv_sec, times[0].tv_usec * 1000},
                        timespec{times[1].tv_sec, times[1].tv_usec * 1000}};
  return finish(set_times_at(base, path, fine.data(), flags));
}

/// Makes the call `by_path` or `by_descriptor`, which takes the same arguments after the first.
template <typename... More>
int restyle_descriptor(long by_descriptor, long by_path, int descriptor, More... more) {
  if (!holds_real_file(descriptor)) return finish(kernel(by_descriptor, descriptor, more...));
  return finish(restyle_at(descriptor, "", AT_EMPTY_PATH,
                           [&](const char* actual) { return kernel(by_path, actual, more...); }));
}

template <typename... More>
int restyle_path(long call, int flags, const char* path, More... more) {
  return finish(restyle_at(AT_FDCWD, path, flags,
                           [&](const char* actual) { return kernel(call, actual, more...); }));
}

}  // namespace

STAND_IN(int, truncate, (const char* path, off_t size)) {
  Place place(AT_FDCWD, path, Follow::kYes);
  const long fault = ready_to_open(place, O_WRONLY | (size == 0 ? O_TRUNC : 0));
  return finish(fault < 0 ? fault : kernel(SYS_truncate, place.actual(), size));
}
STAND_IN(int, fchmodat, (int base, const char* path, mode_t mode, int flags)) {
  return finish(change_mode_at(base, path, mode, flags));
}
STAND_IN(int, chmod, (const char* path, mode_t mode)) {
  return finish(change_mode_at(AT_FDCWD, path, mode, 0));
}
STAND_IN(int, lchmod, (const char* path, mode_t mode)) {
  return finish(change_mode_at(AT_FDCWD, path, mode, AT_SYMLINK_NOFOLLOW));
}
STAND_IN(int, fchmod, (int file, mode_t mode)) {
  return finish(holds_real_file(file) ? change_mode_at(file, "", mode, AT_EMPTY_PATH)
                                      : kernel(SYS_fchmod, file, mode));
}
STAND_IN(int, fchownat, (int base, const char* path, uid_t user, gid_t group, int flags)) {
  return finish(restyle_at(base, path, flags, [&](const char* actual) {
    return kernel(SYS_fchownat, AT_FDCWD, actual, user, group, flags & AT_SYMLINK_NOFOLLOW);
  }));
}
STAND_IN(int, chown, (const char* path, uid_t user, gid_t group)) {
  return stand_in_fchownat(AT_FDCWD, path, user, group, 0);
}
STAND_IN(int, lchown, (const char* path, uid_t user, gid_t group)) {
  return stand_in_fchownat(AT_FDCWD, path, user, group, AT_SYMLINK_NOFOLLOW);
}
STAND_IN(int, fchown, (int file, uid_t user, gid_t group)) {
  return holds_real_file(file) ? stand_in_fchownat(file, "", user, group, AT_EMPTY_PATH)
                               : finish(kernel(SYS_fchown, file, user, group));
}
STAND_IN(int, utimensat, (int base, const char* path, const timespec* times, int flags)) {
  return finish(set_times_at(base, path, times, flags));
}
STAND_IN(int, futimens, (int file, const timespec* times)) {
  return finish(set_times_at(file, nullptr, times, 0));
}
STAND_IN(int, futimesat, (int base, const char* path, const timeval* times)) {
  return set_rough_times(base, path, times, 0);
}
STAND_IN(int, utimes, (const char* path, const timeval* times)) {
  return set_rough_times(AT_FDCWD, path, times, 0);
}
STAND_IN(int, lutimes, (const char* path, const timeval* times)) {
  return set_rough_times(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW);
}
STAND_IN(int, futimes, (int file, const timeval* times)) {
  return set_rough_times(file, nullptr, times, 0);
}
STAND_IN(int, utime, (const char* path, const utimbuf* times)) {
  if (times == nullptr) return set_rough_times(AT_FDCWD, path, nullptr, 0);
  const std::array rough{timeval{times->actime, 0}, timeval{times->modtime, 0}};
  return set_rough_times(AT_FDCWD, path, rough.data(), 0);
}
ALSO(truncate64, truncate);

// Extended attributes

STAND_IN(ssize_t, getxattr, (const char* path, const char* name, void* value, size_t size)) {
  return read_path(path, Follow::kYes,
                   [&](const char* at) { return kernel(SYS_getxattr, at, name, value, size); });
}
STAND_IN(ssize_t, lgetxattr, (const char* path, const char* name, void* value, size_t size)) {
  return read_path(path, Follow::kIfSlash,
                   [&](const char* at) { return kernel(SYS_lgetxattr, at, name, value, size); });
}
STAND_IN(ssize_t, listxattr, (const char* path, char* names, size_t size)) {
  return read_path(path, Follow::kYes,
                   [&](const char* at) { return kernel(SYS_listxattr, at, names, size); });
}
STAND_IN(ssize_t, llistxattr, (const char* path, char* names, size_t size)) {
  return read_path(path, Follow::kIfSlash,
                   [&](const char* at) { return kernel(SYS_llistxattr, at, names, size); });
}
STAND_IN(int, setxattr,
         (const char* path, const char* name, const void* value, size_t size, int flags)) {
  return restyle_path(SYS_setxattr, 0, path, name, value, size, flags);
}
STAND_IN(int, lsetxattr,
         (const char* path, const char* name, const void* value, size_t size, int flags)) {
  return restyle_path(SYS_lsetxattr, AT_SYMLINK_NOFOLLOW, path, name, value, size, flags);
}
STAND_IN(int, fsetxattr, (int file, const char* name, const void* value, size_t size, int flags)) {
  return restyle_descriptor(SYS_fsetxattr, SYS_lsetxattr, file, name, value, size, flags);
}
STAND_IN(int, removexattr, (const char* path, const char* name)) {
  return restyle_path(SYS_removexattr, 0, path, name);
}
STAND_IN(int, lremovexattr, (const char* path, const char* name)) {
  return restyle_path(SYS_lremovexattr, AT_SYMLINK_NOFOLLOW, path, name);
}
STAND_IN(int, fremovexattr, (int file, const char* name)) {
  return restyle_descriptor(SYS_fremovexattr, SYS_lremovexattr, file, name);
}

}  // namespace ridgeline::preload
