// Stand-ins for glibc's functions on folders.

#include <glob.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "listing.h"
#include "next.h"
#include "operations.h"

namespace ridgeline::preload {

STAND_IN(int, mkdirat, (int base, const char* path, mode_t mode)) {
  return finish(make_folder_at(base, path, mode));
}
STAND_IN(int, mkdir, (const char* path, mode_t mode)) {
  return finish(make_folder_at(AT_FDCWD, path, mode));
}
STAND_IN(int, rmdir, (const char* path)) { return finish(unlink_at(AT_FDCWD, path, AT_REMOVEDIR)); }

// The working folder

STAND_IN(int, chdir, (const char* path)) {
  return read_path(path, Follow::kYes,
                   [](const char* actual) { return kernel(SYS_chdir, actual); });
}
STAND_IN(char*, getcwd, (char* buffer, size_t size)) {
  Path actual;
  if (const long fault = kernel(SYS_getcwd, actual.data(), actual.room()); fault < 0)
    return fail(fault);
  const std::string_view seen = without_own_root(actual.c_str());
  if (!seen.starts_with('/')) return fail(-ENOENT);
  if (buffer == nullptr && size == 0) size = seen.size() + 1;
  if (size <= seen.size()) return fail(size == 0 ? -EINVAL : -ERANGE);
  if (buffer == nullptr) buffer = static_cast<char*>(std::malloc(size));
  if (buffer != nullptr) *std::copy(seen.begin(), seen.end(), buffer) = '\0';
  return buffer;
}
STAND_IN(char*, get_current_dir_name, ()) { return stand_in_getcwd(nullptr, 0); }
ALSO(__getcwd_chk, getcwd);

// Streams

STAND_IN(DIR*, fdopendir, (int folder)) {
  DIR* stream = NEXT(fdopendir)(folder);
  if (stream != nullptr) Listing::attach(stream);
  return stream;
}
STAND_IN(DIR*, opendir, (const char* path)) {
  const long folder = open_at(AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_NONBLOCK | O_CLOEXEC, 0);
  if (folder < 0) return fail(folder);
  DIR* stream = stand_in_fdopendir(static_cast<int>(folder));
  if (stream == nullptr) kernel(SYS_close, folder);
  return stream;
}
STAND_IN(int, closedir, (DIR * stream)) {
  Listing::detach(stream);
  return NEXT(closedir)(stream);
}
STAND_IN(dirent*, readdir, (DIR * stream)) {
  Listing* listing = Listing::of(stream);
  return listing == nullptr ? NEXT(readdir)(stream) : listing->next();
}
STAND_IN(int, readdir_r, (DIR * stream, dirent* entry, dirent** result)) {
  Listing* listing = Listing::of(stream);
  if (listing == nullptr) return NEXT(readdir_r)(stream, entry, result);
  const dirent* next = listing->next();
  *result =
      next == nullptr ? nullptr : static_cast<dirent*>(std::memcpy(entry, next, next->d_reclen));
  return 0;
}
STAND_IN(void, rewinddir, (DIR * stream)) {
  NEXT(rewinddir)(stream);
  Listing::attach(stream);
}
STAND_IN(long, telldir, (DIR * stream)) {
  const Listing* listing = Listing::of(stream);
  return listing == nullptr ? NEXT(telldir)(stream) : listing->position();
}
STAND_IN(void, seekdir, (DIR * stream, long position)) {
  Listing* listing = Listing::of(stream);
  listing == nullptr ? NEXT(seekdir)(stream, position) : listing->seek(position);
}
ALSO(readdir64, readdir);
ALSO(readdir64_r, readdir_r);

// These read folders inside glibc, where no stand-in is called.

using Choose = int (*)(const dirent*);
using Compare = int (*)(const void*, const void*);

STAND_IN(int, scandir, (const char* path, dirent*** list, Choose choose, Compare compare)) {
  DIR* stream = stand_in_opendir(path);
  if (stream == nullptr) return -1;
  Listing* listing = Listing::of(stream);
  if (listing == nullptr) {
    const Text<40> opened("/proc/self/fd/", long{dirfd(stream)});
    const int count = NEXT(scandir)(opened.c_str(), list, choose, compare);
    stand_in_closedir(stream);
    return count;
  }
  size_t count = 0;
  while (listing->next() != nullptr) ++count;
  listing->seek(0);
  *list = static_cast<dirent**>(std::calloc(count + 1, sizeof(dirent*)));
  count = 0;
  for (const dirent* entry = nullptr; *list != nullptr && (entry = listing->next()) != nullptr;) {
    void* copy = choose == nullptr || choose(entry) != 0 ? std::malloc(entry->d_reclen) : nullptr;
    if (copy != nullptr)
      (*list)[count++] = static_cast<dirent*>(std::memcpy(copy, entry, entry->d_reclen));
  }
  stand_in_closedir(stream);
  if (*list == nullptr) return finish(-ENOMEM);
  if (compare != nullptr) std::qsort(*list, count, sizeof(dirent*), compare);
  return static_cast<int>(count);
}
STAND_IN(int, glob,
         (const char* pattern, int flags, int (*on_error)(const char*, int), glob_t* found)) {
  if ((flags & GLOB_ALTDIRFUNC) == 0) {
    found->gl_opendir = [](const char* path) -> void* { return stand_in_opendir(path); };
    found->gl_readdir = [](void* stream) { return stand_in_readdir(static_cast<DIR*>(stream)); };
    found->gl_closedir = [](void* stream) { stand_in_closedir(static_cast<DIR*>(stream)); };
    found->gl_stat = [](const char* path, Status* status) {
      return finish(stat_at(AT_FDCWD, path, status, 0));
    };
    found->gl_lstat = [](const char* path, Status* status) {
      return finish(stat_at(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW));
    };
  }
  return NEXT(glob)(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
}
/// It walks a folder of the job's own rightly, and an old one as it was.
STAND_IN(int, nftw, (const char* path, void* visit, int max_open, int flags)) {
  const Place place(AT_FDCWD, path, Follow::kIfSlash);
  return NEXT(nftw)(place.is_diverted() && place.fault() == 0 ? place.actual() : path, visit,
                    max_open, flags);
}
ALSO(scandir64, scandir);
ALSO(glob64, glob);
ALSO(nftw64, nftw);

}  // namespace ridgeline::preload
