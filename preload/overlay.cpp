// What only the library for overlays has. Those that a user mounts cannot rename an old folder, and
// they cut one filesystem into several. A job that does not expect that would fail with EXDEV.

#include "copy.h"
#include "library.h"
#include "operations.h"

namespace ridgeline::preload {

long locate_program(const char* path, Path& actual) {
  actual.add(path);
  return actual.is_too_long() ? -ENAMETOOLONG : 0;
}

// For the stand-ins on shared memory. Under an overlay, a path needs no diverting.
long open_at(int base, const char* path, int flags, mode_t mode) {
  return kernel(SYS_openat, base, path, flags, mode);
}
long link_at(int from_base, const char* from, int to_base, const char* to, int flags) {
  return kernel(SYS_linkat, from_base, from, to_base, to, flags);
}
long unlink_at(int base, const char* path, int flags) {
  return kernel(SYS_unlinkat, base, path, flags);
}

STAND_IN(int, renameat2,
         (int from_folder, const char* from, int to_folder, const char* to, unsigned flags)) {
  return finish(rename_anywhere(from_folder, from, to_folder, to, flags));
}
STAND_IN(int, renameat, (int from_folder, const char* from, int to_folder, const char* to)) {
  return finish(rename_anywhere(from_folder, from, to_folder, to, 0));
}
STAND_IN(int, rename, (const char* from, const char* to)) {
  return finish(rename_anywhere(AT_FDCWD, from, AT_FDCWD, to, 0));
}

}  // namespace ridgeline::preload
