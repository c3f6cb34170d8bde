// Stand-ins that let a new process or a library be given what the job has written.

#include <spawn.h>

#include "library.h"
#include "next.h"
#include "operations.h"

namespace ridgeline::preload {
namespace {

/// What `dlopen` should be given. It outlives the call, which must be the stand-in's last act.
[[gnu::noinline]] const char* library_to_load(const char* path) {
  if (path == nullptr || name_of(path) == path || *path == '$') return path;
  const Place place(AT_FDCWD, path, Follow::kYes);
  if (!place.is_diverted() || place.fault() < 0) return path;
  thread_local Path actual;
  actual = Path(place.actual());
  return actual.c_str();
}

}  // namespace

long locate_program(const char* path, Path& actual) {
  return read_at(AT_FDCWD, path, Follow::kYes, [&](int, const char* found) -> long {
    actual.add(found);
    return actual.is_too_long() ? -ENAMETOOLONG : 0;
  });
}

using Actions = posix_spawn_file_actions_t;

STAND_IN(int, posix_spawn_file_actions_addopen,
         (Actions * actions, int number, const char* path, int flags, mode_t mode)) {
  Place place(AT_FDCWD, path, Follow::kYes);
  const long fault = ready_to_open(place, flags);
  if (fault < 0) return static_cast<int>(-fault);
  const bool is_in_child = place.path().starts_with("/proc/");  // as /dev/stdout is
  return NEXT(posix_spawn_file_actions_addopen)(actions, number,
                                                is_in_child ? path : place.actual(), flags, mode);
}
STAND_IN(int, posix_spawn_file_actions_addchdir_np, (Actions * actions, const char* path)) {
  const auto next = NEXT(posix_spawn_file_actions_addchdir_np);  // from glibc 2.29
  if (next == nullptr) return ENOSYS;
  const Place place(AT_FDCWD, path, Follow::kYes);
  return next(actions, place.is_diverted() && place.fault() == 0 ? place.actual() : path);
}

/// glibc searches the RUNPATH of whoever called it, so this must jump there and not call.
STAND_IN(void*, dlopen, (const char* path, int flags)) {
  return NEXT(dlopen)(library_to_load(path), flags);
}

}  // namespace ridgeline::preload
