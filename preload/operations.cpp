#include "operations.h"

#include <linux/fs.h>
#include <unistd.h>

#include "copy.h"
#include "listing.h"

namespace ridgeline::preload {
namespace {

// A real folder gets a shadow in the layer, to hold those of its entries that the job owns.

/// The last part of `own` is the real folder's path. It is cut short and mended on the way.
long make_shadow(Path& own) {
  const std::string_view folder(own.c_str() + own_root().size(), own.size() - own_root().size());
  long made = kernel(SYS_mkdirat, AT_FDCWD, own.c_str(), 0700);
  if (made == -ENOENT && !folder.empty()) {
    const size_t size = own.size();
    const size_t slash = parent_of(own.view()).size();
    own.cut_to(slash);
    make_shadow(own);
    own.data()[slash] = '/';
    own.cut_to(size);
    made = kernel(SYS_mkdirat, AT_FDCWD, own.c_str(), 0700);
  }
  if (made == 0) kernel(SYS_fchmodat, AT_FDCWD, own.c_str(), 0700);  // whatever the umask
  if (made < 0 && made != -EEXIST) return made;
  return changes().add(Fact::kShadowed, folder) ? 0 : -ENOSPC;
}

long shadow(std::string_view folder) {
  Path own(own_root(), folder);
  return make_shadow(own);
}

/// The job may do in the layer only what it could have done for real.
long may_write(const char* real) { return kernel(SYS_faccessat, AT_FDCWD, real, W_OK); }

long ready_folder_of(const Place& place) {
  if (!place.is_real()) return 0;
  const std::string_view folder = parent_of(place.path());
  const long fault = may_write(Path(folder, "/").c_str());
  return fault < 0 ? fault : shadow(folder);
}

long copy_up(Place& place, Content content) {
  if (!place.is_real()) return 0;
  long result = shadow(parent_of(place.path()));
  if (result == 0)
    result = copy_entry(AT_FDCWD, place.real(), AT_FDCWD, place.own(), content, false);
  return result == 0 || result == -EEXIST ? place.take_over() : result;
}

/// Fills a folder's shadow with all that it lacks. The job then owns each entry.
long copy_up_entries(Path& own) {
  const char* real = own.c_str() + own_root().size();
  const size_t size = own.size();
  Status status;
  if (changes().has(Fact::kKept, real)) return -EBUSY;
  const char* styled = changes().has(Fact::kRestyled, real) ? own.c_str() : real;
  if (const long fault = status_of(AT_FDCWD, styled, status); fault < 0) return fault;
  if (const long fault = make_shadow(own); fault < 0) return fault;
  const long result = for_each_entry(AT_FDCWD, real, [&](int folder, const dirent& entry) -> long {
    own.cut_to(size);
    own.add("/");
    own.add(entry.d_name);
    if (own.is_too_long()) return -ENAMETOOLONG;
    if (changes().has(Fact::kOwned, real)) return 0;
    Status inner;
    long copied = status_of(folder, entry.d_name, inner);
    if (copied < 0) return copied;
    copied = S_ISDIR(inner.st_mode)
                 ? copy_up_entries(own)
                 : copy_entry(folder, entry.d_name, AT_FDCWD, own.c_str(), Content::kWhole, false);
    if (copied < 0) return copied;
    if (S_ISLNK(inner.st_mode)) changes().touch_links();
    changes().touch_name(entry.d_name);
    return changes().add(Fact::kOwned, real) ? 0 : -ENOSPC;
  });
  own.cut_to(size);
  if (result == 0) copy_style(status, AT_FDCWD, own.c_str());
  return result;
}

long copy_up_tree(Place& place) {
  if (!place.is_real() || !place.is_folder()) return copy_up(place, Content::kWhole);
  Path own(place.own());
  const long fault = copy_up_entries(own);
  return fault < 0 ? fault : place.take_over();
}

/// Why a place cannot be removed or replaced, as a folder or as anything else.
long check_removal(const Place& place, bool as_folder) {
  if (as_folder != place.is_folder()) return as_folder ? -ENOTDIR : -EISDIR;
  if (place.ends_in_dots()) return -EINVAL;
  if (changes().has(Fact::kKept, place.path())) return -EBUSY;
  if (!as_folder || !place.is_real()) return 0;
  return for_each_seen(place, [](const dirent&) { return -ENOTEMPTY; });
}

void note_if_link(const Place& place) {
  if (S_ISLNK(place.status().st_mode)) changes().touch_links();
}

bool writes(int flags) {
  return (flags & O_PATH) == 0 && (flags & (O_ACCMODE | O_CREAT | O_TRUNC)) != O_RDONLY;
}

/// A changed folder must seem so: Python's imports, for one, list a folder again only then.
bool show_shadow(const Place& folder, Status& status) {
  Status own;
  if (!folder.is_real() || !is_shadowed(folder) || status_of(AT_FDCWD, folder.own(), own) < 0)
    return false;
  status.st_mtim = own.st_mtim;
  status.st_nlink = 1;  // which says that subfolders are not counted
  if (changes().has(Fact::kRestyled, folder.path())) status.st_mode = own.st_mode;
  return true;
}

bool is_plain(mode_t mode) { return !S_ISLNK(mode) && !S_ISDIR(mode); }

}  // namespace

long ready_to_make(Place& place) {
  if (place.absence() != -ENOENT || place.fault() < 0)
    return place.exists() ? -EEXIST : place.fault();
  if (place.is_own()) changes().touch_name(name_of(place.path()));
  const long fault = ready_folder_of(place);
  return fault < 0 ? fault : place.take_over();
}

long ready_to_open(Place& place, int flags) {
  if (!place.exists()) return (flags & O_CREAT) != 0 ? ready_to_make(place) : place.absence();
  if ((flags & O_CREAT) != 0 && (flags & O_EXCL) != 0) return -EEXIST;
  if (!place.is_real() || !writes(flags) || !S_ISREG(place.status().st_mode)) return 0;
  const bool only_reads = (flags & (O_ACCMODE | O_TRUNC)) == O_RDONLY;
  if (const long fault = may_write(place.real()); fault < 0) return only_reads ? 0 : fault;
  return copy_up(place, (flags & O_TRUNC) != 0 ? Content::kNone : Content::kWhole);
}

const char* ready_to_restyle(Place& place, long& fault) {
  fault = place.absence();
  if (fault == 0 && place.is_real()) {
    const long user = kernel(SYS_geteuid);
    if (user != 0 && user != place.status().st_uid && may_write(place.real()) < 0) {
      fault = -EPERM;
    } else if (place.is_folder()) {
      return (fault = shadow(place.path())) < 0 ? nullptr : place.own();
    } else {
      fault = copy_up(place, Content::kWhole);
    }
  }
  return fault < 0 ? nullptr : place.actual();
}

bool holds_real_file(int descriptor) {
  const int flags = static_cast<int>(kernel(SYS_fcntl, descriptor, F_GETFL));
  if (flags < 0 || (flags & O_ACCMODE) != O_RDONLY) return false;
  Path path;
  const Text<40> link("/proc/self/fd/", long{descriptor});
  const long size = kernel(SYS_readlinkat, AT_FDCWD, link.c_str(), path.data(), path.room());
  if (size < 0) return true;
  path.cut_to(static_cast<size_t>(size));
  if (without_own_root(path.view()).size() != path.size()) return false;
  const Place place(descriptor);
  return place.fault() == 0 && (place.is_real() || place.is_own());
}

long open_at(int base, const char* path, int flags, mode_t mode) {
  if (path != nullptr && !writes(flags) && (flags & O_PATH) == 0 && is_untouched(path)) {
    const long opened = kernel(SYS_openat, base, path, flags | O_NOFOLLOW, mode);
    const bool may_be_link = opened == -ELOOP || opened == -ENOTDIR;
    if (!may_be_link) return opened;
  }
  const bool is_exclusive = (flags & O_CREAT) != 0 && (flags & O_EXCL) != 0;
  Place place(base, path,
              is_exclusive || (flags & O_NOFOLLOW) != 0 ? Follow::kIfSlash : Follow::kYes);
  if (!writes(flags) && !place.is_diverted()) return kernel(SYS_openat, base, path, flags, mode);
  if ((flags & O_TMPFILE) == O_TMPFILE && place.is_real() && place.is_folder()) {
    long fault = may_write(place.real());
    if (fault == 0) fault = shadow(place.path());
    return fault < 0 ? fault : kernel(SYS_openat, AT_FDCWD, place.own(), flags, mode);
  }
  const long fault = ready_to_open(place, flags);
  return fault < 0 ? fault : kernel(SYS_openat, AT_FDCWD, place.actual(), flags, mode);
}

long stat_at(int base, const char* path, Status* status, int flags) {
  if (path == nullptr || *path == '\0') return kernel(SYS_newfstatat, base, path, status, flags);
  if (is_untouched(path)) {
    const long result = kernel(SYS_newfstatat, base, path, status, flags | AT_SYMLINK_NOFOLLOW);
    if (result < 0 || is_plain(status->st_mode)) return result;
  }
  const Place place(base, path, follow_by(flags));
  const long result = !place.is_diverted() ? kernel(SYS_newfstatat, base, path, status, flags)
                      : place.exists()
                          ? kernel(SYS_newfstatat, AT_FDCWD, place.actual(), status, flags)
                          : place.absence();
  if (result == 0) show_shadow(place, *status);
  return result;
}

long statx_at(int base, const char* path, int flags, unsigned mask, struct statx* status) {
  const long result = read_at(base, path, follow_by(flags), [&](int folder, const char* actual) {
    return kernel(SYS_statx, folder, actual, flags, mask, status);
  });
  if (result < 0 || !S_ISDIR(status->stx_mode)) return result;
  const Place folder(base, path, follow_by(flags));
  if (Status seen = folder.status(); show_shadow(folder, seen)) {
    status->stx_mtime = {seen.st_mtim.tv_sec, static_cast<uint32_t>(seen.st_mtim.tv_nsec)};
    status->stx_nlink = 1;
    status->stx_mode = static_cast<uint16_t>(seen.st_mode);
  }
  return 0;
}

long read_link_at(int base, const char* path, char* buffer, size_t size) {
  Path target;
  const long length = read_at(base, path, Follow::kIfSlash, [&](int folder, const char* actual) {
    return kernel(SYS_readlinkat, folder, actual, target.data(), target.room());
  });
  if (length < 0) return length;
  const std::string_view seen = without_own_root({target.c_str(), static_cast<size_t>(length)});
  return std::copy_n(seen.begin(), std::min(size, seen.size()), buffer) - buffer;
}

long make_folder_at(int base, const char* path, mode_t mode) {
  return make_at(base, path,
                 [&](const char* actual) { return kernel(SYS_mkdirat, AT_FDCWD, actual, mode); });
}

long unlink_at(int base, const char* path, int flags) {
  Place place(base, path, Follow::kNever);
  if (!place.exists()) return place.absence();
  if (const long fault = check_removal(place, (flags & AT_REMOVEDIR) != 0); fault < 0) return fault;
  note_if_link(place);
  if (!place.is_real()) return kernel(SYS_unlinkat, AT_FDCWD, place.actual(), flags);
  if (const long fault = ready_folder_of(place); fault < 0) return fault;
  if (place.is_folder()) kernel(SYS_unlinkat, AT_FDCWD, place.own(), AT_REMOVEDIR);
  kernel(SYS_utimensat, AT_FDCWD, Path(parent_of(place.own())).c_str(), nullptr, 0);
  return place.take_over();
}

long rename_at(int from_base, const char* from, int to_base, const char* to, unsigned flags) {
  Place source(from_base, from, Follow::kNever);
  Place target(to_base, to, Follow::kNever);
  const bool exchanges = (flags & RENAME_EXCHANGE) != 0;
  if (!source.exists()) return source.absence();
  if (target.fault() < 0 || (exchanges && !target.exists())) return target.absence();
  if (target.exists() && (flags & RENAME_NOREPLACE) != 0) return -EEXIST;
  if (source.ends_in_dots() || changes().has(Fact::kKept, source.path())) return -EBUSY;
  if (source.path() == target.path()) return 0;
  if (target.path().starts_with(source.path()) && target.path()[source.path().size()] == '/')
    return -EINVAL;

  long result = target.exists() && !exchanges ? check_removal(target, source.is_folder()) : 0;
  if (result == 0) result = ready_folder_of(source);
  if (result == 0) result = ready_folder_of(target);
  if (result == 0) result = copy_up_tree(source);
  if (result == 0 && exchanges) result = copy_up_tree(target);
  if (result < 0) return result;
  note_if_link(source);
  note_if_link(target);
  if (target.is_own()) changes().touch_name(name_of(target.path()));
  // A real target is taken over last, so that no reader finds it missing.
  result = rename_anywhere(AT_FDCWD, source.actual(), AT_FDCWD,
                           target.is_real() ? target.own() : target.actual(), flags);
  return result < 0 ? result : target.take_over();
}

long link_at(int from_base, const char* from, int to_base, const char* to, int flags) {
  const bool is_base = (flags & AT_EMPTY_PATH) != 0 && from != nullptr && *from == '\0';
  const Text<40> opened("/proc/self/fd/", long{from_base});
  const bool follows = is_base || (flags & AT_SYMLINK_FOLLOW) != 0;
  Place source(from_base, is_base ? opened.c_str() : from, follows ? Follow::kYes : Follow::kNever);
  if (!source.exists()) return source.absence();
  if (source.is_folder()) return -EPERM;
  if (const long fault = copy_up(source, Content::kWhole); fault < 0) return fault;
  note_if_link(source);
  return make_at(to_base, to, [&](const char* target) {
    const long linked = kernel(SYS_linkat, AT_FDCWD, source.actual(), AT_FDCWD, target,
                               follows ? AT_SYMLINK_FOLLOW : 0);
    // The layer may be on another disk than a cache, and the first Landlock parts any two folders.
    if (linked != -EXDEV || source.path().starts_with("/proc/")) return linked;
    return copy_entry(AT_FDCWD, source.actual(), AT_FDCWD, target, Content::kWhole, false);
  });
}

long change_mode_at(int base, const char* path, mode_t mode, int flags) {
  return restyle_at(base, path, flags, [&](const char* actual) -> long {
    Status status;
    const bool is_link = status_of(AT_FDCWD, actual, status) == 0 && S_ISLNK(status.st_mode);
    if (is_link && (flags & AT_SYMLINK_NOFOLLOW) != 0) return -EOPNOTSUPP;
    if (S_ISDIR(status.st_mode)) changes().add(Fact::kRestyled, without_own_root(actual));
    return kernel(SYS_fchmodat, AT_FDCWD, actual, mode);
  });
}

long set_times_at(int base, const char* path, const timespec* times, int flags) {
  const auto set = [&](const char* actual) {
    return kernel(SYS_utimensat, AT_FDCWD, actual, times, flags & AT_SYMLINK_NOFOLLOW);
  };
  if (path != nullptr) return restyle_at(base, path, flags, set);
  return holds_real_file(base) ? restyle_at(base, "", AT_EMPTY_PATH, set)
                               : kernel(SYS_utimensat, base, nullptr, times, 0);
}

}  // namespace ridgeline::preload
