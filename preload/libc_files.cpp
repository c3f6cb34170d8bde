// Stand-ins for glibc's functions on files. An optional argument is taken as if it were always
// given, which both of our architectures allow.

#include <sys/statvfs.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "next.h"
#include "operations.h"

namespace ridgeline::preload {
namespace {

int flags_of(std::string_view mode) {
  mode = take_until(',', mode);
  const auto has = [&](char letter) { return mode.find(letter) != std::string_view::npos; };
  if (mode.starts_with('r')) return has('+') ? O_RDWR : O_RDONLY;
  return O_WRONLY | O_CREAT | (mode.starts_with('w') ? O_TRUNC : 0) | (has('x') ? O_EXCL : 0);
}

template <typename Open>
FILE* open_stream(const char* path, const char* mode, Open open) {
  const int flags = flags_of(mode);
  if (flags == O_RDONLY) {
    FILE* stream = nullptr;
    const long fault = read_at(AT_FDCWD, path, Follow::kYes, [&](int, const char* actual) {
      stream = open(actual);
      return 0L;
    });
    return fault < 0 ? fail(fault) : stream;
  }
  Place place(AT_FDCWD, path, (flags & O_EXCL) != 0 ? Follow::kIfSlash : Follow::kYes);
  const long fault = ready_to_open(place, flags);
  return fault < 0 ? fail(fault) : open(place.actual());
}

/// Fills in the six X's before the suffix, until `make` finds the name free.
template <typename Make>
long make_unique(char* pattern, int suffix_size, Make make) {
  constexpr std::string_view kBlank = "XXXXXX";
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz0123456789";
  const long start = static_cast<long>(std::strlen(pattern) - kBlank.size()) - suffix_size;
  if (suffix_size < 0 || start < 0 || std::string_view(pattern + start, kBlank.size()) != kBlank)
    return -EINVAL;
  long result = -EEXIST;
  for (int tries = 0; result == -EEXIST && tries < TMP_MAX; ++tries) {
    std::array<uint8_t, kBlank.size()> random{};
    kernel(SYS_getrandom, random.data(), random.size(), 0);
    std::transform(random.begin(), random.end(), pattern + start,
                   [&](uint8_t byte) { return kLetters[byte % kLetters.size()]; });
    result = make();
  }
  return result;
}

}  // namespace

// Opening

STAND_IN(int, openat, (int base, const char* path, int flags, mode_t mode)) {
  return finish(open_at(base, path, flags, mode));
}
STAND_IN(int, open, (const char* path, int flags, mode_t mode)) {
  return finish(open_at(AT_FDCWD, path, flags, mode));
}
STAND_IN(int, creat, (const char* path, mode_t mode)) {
  return finish(open_at(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, mode));
}
STAND_IN(FILE*, fopen, (const char* path, const char* mode)) {
  return open_stream(path, mode, [&](const char* actual) { return NEXT(fopen)(actual, mode); });
}
STAND_IN(FILE*, freopen, (const char* path, const char* mode, FILE* stream)) {
  const Text<40> same("/proc/self/fd/", long{fileno(stream)});
  return open_stream(path == nullptr ? same.c_str() : path, mode,
                     [&](const char* actual) { return NEXT(freopen)(actual, mode, stream); });
}
ALSO(openat64, openat);
ALSO(__openat_2, openat);
ALSO(__openat64_2, openat);
ALSO(open64, open);
ALSO(__open, open);
ALSO(__open64, open);
ALSO(__open_2, open);
ALSO(__open64_2, open);
ALSO(creat64, creat);
ALSO(fopen64, fopen);
ALSO(freopen64, freopen);

// Temporary files

STAND_IN(int, mkostemps, (char* pattern, int suffix_size, int flags)) {
  return finish(make_unique(pattern, suffix_size, [&] {
    return open_at(AT_FDCWD, pattern, (flags & ~O_ACCMODE) | O_RDWR | O_CREAT | O_EXCL, 0600);
  }));
}
STAND_IN(int, mkostemp, (char* pattern, int flags)) {
  return stand_in_mkostemps(pattern, 0, flags);
}
STAND_IN(int, mkstemps, (char* pattern, int suffix_size)) {
  return stand_in_mkostemps(pattern, suffix_size, 0);
}
STAND_IN(int, mkstemp, (char* pattern)) { return stand_in_mkostemps(pattern, 0, 0); }
STAND_IN(char*, mkdtemp, (char* pattern)) {
  const long fault =
      make_unique(pattern, 0, [&] { return make_folder_at(AT_FDCWD, pattern, 0700); });
  return fault < 0 ? fail(fault) : pattern;
}
STAND_IN(FILE*, tmpfile, ()) {
  Path name(own_root(), "/../temporary-XXXXXX");
  const long file = make_unique(name.data(), 0, [&] {
    return kernel(SYS_openat, AT_FDCWD, name.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
  });
  if (file < 0) return fail(file);
  kernel(SYS_unlinkat, AT_FDCWD, name.c_str(), 0);
  return fdopen(static_cast<int>(file), "w+");
}
ALSO(mkostemps64, mkostemps);
ALSO(mkostemp64, mkostemp);
ALSO(mkstemps64, mkstemps);
ALSO(mkstemp64, mkstemp);
ALSO(tmpfile64, tmpfile);

// Looking. A program that was built against glibc 2.32 or older calls the `__x` forms.

STAND_IN(int, fstatat, (int base, const char* path, Status* status, int flags)) {
  return finish(stat_at(base, path, status, flags));
}
STAND_IN(int, stat, (const char* path, Status* status)) {
  return finish(stat_at(AT_FDCWD, path, status, 0));
}
STAND_IN(int, lstat, (const char* path, Status* status)) {
  return finish(stat_at(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW));
}
STAND_IN(int, __fxstatat, (int, int base, const char* path, Status* status, int flags)) {
  return finish(stat_at(base, path, status, flags));
}
STAND_IN(int, __xstat, (int, const char* path, Status* status)) {
  return finish(stat_at(AT_FDCWD, path, status, 0));
}
STAND_IN(int, __lxstat, (int, const char* path, Status* status)) {
  return finish(stat_at(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW));
}
STAND_IN(int, statx, (int base, const char* path, int flags, unsigned mask, struct statx* status)) {
  return finish(statx_at(base, path, flags, mask, status));
}
STAND_IN(int, faccessat, (int base, const char* path, int mode, int flags)) {
  return finish(read_at(base, path, follow_by(flags), [&](int folder, const char* actual) -> long {
    if (flags == 0) return kernel(SYS_faccessat, folder, actual, mode);
    return NEXT(faccessat)(folder, actual, mode, flags) < 0 ? -errno : 0;
  }));
}
STAND_IN(int, access, (const char* path, int mode)) {
  return stand_in_faccessat(AT_FDCWD, path, mode, 0);
}
STAND_IN(int, euidaccess, (const char* path, int mode)) {
  return stand_in_faccessat(AT_FDCWD, path, mode, AT_EACCESS);
}
STAND_IN(ssize_t, readlinkat, (int base, const char* path, char* buffer, size_t size)) {
  return finish<ssize_t>(read_link_at(base, path, buffer, size));
}
STAND_IN(ssize_t, readlink, (const char* path, char* buffer, size_t size)) {
  return finish<ssize_t>(read_link_at(AT_FDCWD, path, buffer, size));
}
STAND_IN(char*, realpath, (const char* path, char* buffer)) {
  const Place place(AT_FDCWD, path, Follow::kYes);
  if (!place.is_diverted()) return NEXT(realpath)(path, buffer);
  if (!place.exists()) return fail(place.absence());
  return buffer == nullptr
             ? strdup(place.real())
             : static_cast<char*>(std::memcpy(buffer, place.real(), std::strlen(place.real()) + 1));
}
STAND_IN(char*, canonicalize_file_name, (const char* path)) {
  return stand_in_realpath(path, nullptr);
}
STAND_IN(int, statfs, (const char* path, void* facts)) {
  return read_path(path, Follow::kYes,
                   [&](const char* actual) { return kernel(SYS_statfs, actual, facts); });
}
STAND_IN(int, statvfs, (const char* path, struct statvfs* facts)) {
  return read_path(path, Follow::kYes, [&](const char* actual) -> long {
    return NEXT(statvfs)(actual, facts) < 0 ? -errno : 0;
  });
}
STAND_IN(long, pathconf, (const char* path, int name)) {
  const Place place(AT_FDCWD, path, Follow::kYes);
  return NEXT(pathconf)(place.is_diverted() && place.exists() ? place.actual() : path, name);
}
STAND_IN(int, inotify_add_watch, (int watcher, const char* path, uint32_t events)) {
  return read_path(path, Follow::kYes, [&](const char* actual) {
    return kernel(SYS_inotify_add_watch, watcher, actual, events);
  });
}
ALSO(fstatat64, fstatat);
ALSO(stat64, stat);
ALSO(lstat64, lstat);
ALSO(__fxstatat64, __fxstatat);
ALSO(__xstat64, __xstat);
ALSO(__lxstat64, __lxstat);
ALSO(eaccess, euidaccess);
ALSO(__readlinkat_chk, readlinkat);
ALSO(__readlink_chk, readlink);
ALSO(__realpath_chk, realpath);
ALSO(statfs64, statfs);
ALSO(statvfs64, statvfs);

// Names

STAND_IN(int, unlinkat, (int base, const char* path, int flags)) {
  return finish(unlink_at(base, path, flags));
}
STAND_IN(int, unlink, (const char* path)) { return finish(unlink_at(AT_FDCWD, path, 0)); }
STAND_IN(int, remove, (const char* path)) {
  const long result = unlink_at(AT_FDCWD, path, 0);
  return finish(result == -EISDIR ? unlink_at(AT_FDCWD, path, AT_REMOVEDIR) : result);
}
STAND_IN(int, renameat2,
         (int from_base, const char* from, int to_base, const char* to, unsigned flags)) {
  return finish(rename_at(from_base, from, to_base, to, flags));
}
STAND_IN(int, renameat, (int from_base, const char* from, int to_base, const char* to)) {
  return finish(rename_at(from_base, from, to_base, to, 0));
}
STAND_IN(int, rename, (const char* from, const char* to)) {
  return finish(rename_at(AT_FDCWD, from, AT_FDCWD, to, 0));
}
STAND_IN(int, linkat, (int from_base, const char* from, int to_base, const char* to, int flags)) {
  return finish(link_at(from_base, from, to_base, to, flags));
}
STAND_IN(int, link, (const char* from, const char* to)) {
  return finish(link_at(AT_FDCWD, from, AT_FDCWD, to, 0));
}
STAND_IN(int, symlinkat, (const char* target, int base, const char* path)) {
  changes().touch_links();
  return finish(make_at(base, path, [&](const char* actual) {
    return kernel(SYS_symlinkat, target, AT_FDCWD, actual);
  }));
}
STAND_IN(int, symlink, (const char* target, const char* path)) {
  return stand_in_symlinkat(target, AT_FDCWD, path);
}
STAND_IN(int, mknodat, (int base, const char* path, mode_t mode, dev_t device)) {
  return finish(make_at(base, path, [&](const char* actual) {
    return kernel(SYS_mknodat, AT_FDCWD, actual, mode, device);
  }));
}
STAND_IN(int, mknod, (const char* path, mode_t mode, dev_t device)) {
  return stand_in_mknodat(AT_FDCWD, path, mode, device);
}
STAND_IN(int, __xmknodat, (int, int base, const char* path, mode_t mode, const dev_t* device)) {
  return stand_in_mknodat(base, path, mode, *device);
}
STAND_IN(int, __xmknod, (int, const char* path, mode_t mode, const dev_t* device)) {
  return stand_in_mknodat(AT_FDCWD, path, mode, *device);
}
STAND_IN(int, mkfifoat, (int base, const char* path, mode_t mode)) {
  return stand_in_mknodat(base, path, mode | S_IFIFO, 0);
}
STAND_IN(int, mkfifo, (const char* path, mode_t mode)) {
  return stand_in_mkfifoat(AT_FDCWD, path, mode);
}

}  // namespace ridgeline::preload
