// Stand-ins for glibc's functions on named shared memory and semaphores. They are files in
// /dev/shm, which glibc would open with no stand-in called. And before 2.34, it looks for another
// folder if /dev/shm is an overlay.

#include <semaphore.h>
#include <sys/mman.h>

#include "operations.h"

namespace ridgeline::preload {
namespace {

/// Empty if the name is not one that glibc takes.
Path shared_path(std::string_view prefix, std::string_view name) {
  name.remove_prefix(std::min(name.find_first_not_of('/'), name.size()));
  return name.empty() || name_of(name) != name ? Path() : Path("/dev/shm/", prefix, name);
}

/// It gets its name last, so that no process opens it before it has its value.
long make_semaphore(const Path& path, mode_t mode, unsigned value) {
  sem_t initial{};
  if (sem_init(&initial, 1, value) < 0) return -errno;
  long random = 0;
  kernel(SYS_getrandom, &random, sizeof random, 0);
  const Path draft("/dev/shm/sem.draft", random);
  const long file = open_at(AT_FDCWD, draft.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (file < 0) return file;
  long result = kernel(SYS_write, file, &initial, sizeof initial);
  if (result >= 0) result = link_at(AT_FDCWD, draft.c_str(), AT_FDCWD, path.c_str(), 0);
  unlink_at(AT_FDCWD, draft.c_str(), 0);
  if (result < 0) kernel(SYS_close, file);
  return result < 0 ? result : file;
}

long open_semaphore(const Path& path, int flags, mode_t mode, unsigned value) {
  const bool creates = (flags & O_CREAT) != 0;
  if (creates && (flags & O_EXCL) != 0) return make_semaphore(path, mode, value);
  while (true) {
    const long opened = open_at(AT_FDCWD, path.c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC, 0);
    if (opened != -ENOENT || !creates) return opened;
    if (const long made = make_semaphore(path, mode, value); made != -EEXIST) return made;
  }
}

}  // namespace

STAND_IN(int, shm_open, (const char* name, int flags, mode_t mode)) {
  const Path path = shared_path("", name);
  return finish(path.size() == 0
                    ? -EINVAL
                    : open_at(AT_FDCWD, path.c_str(), flags | O_NOFOLLOW | O_CLOEXEC, mode));
}
STAND_IN(int, shm_unlink, (const char* name)) {
  return finish(unlink_at(AT_FDCWD, shared_path("", name).c_str(), 0));
}

STAND_IN(sem_t*, sem_open, (const char* name, int flags, mode_t mode, unsigned value)) {
  const Path path = shared_path("sem.", name);
  const long file = path.size() == 0 ? -EINVAL : open_semaphore(path, flags, mode, value);
  if (file < 0) return fail(file);
  const long address =
      system_call(SYS_mmap, {0, sizeof(sem_t), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0});
  kernel(SYS_close, file);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return address < 0 ? fail(address) : reinterpret_cast<sem_t*>(address);
}
STAND_IN(int, sem_close, (sem_t * semaphore)) {
  return finish(kernel(SYS_munmap, semaphore, sizeof(sem_t)));
}
STAND_IN(int, sem_unlink, (const char* name)) {
  return finish(unlink_at(AT_FDCWD, shared_path("sem.", name).c_str(), 0));
}

}  // namespace ridgeline::preload
