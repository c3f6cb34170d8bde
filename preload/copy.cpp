#include "copy.h"

#include <linux/fs.h>
#include <unistd.h>

#include "entries.h"
#include "text.h"

namespace ridgeline::preload {
namespace {

/// Shares the blocks where the filesystem can, and keeps holes: a database's map can be mostly one.
long copy_bytes(int from, int to, long size) {
  if (kernel(SYS_ioctl, to, FICLONE, from) == 0) return 0;
  for (long at = 0; at < size;) {
    const long data = kernel(SYS_lseek, from, at, SEEK_DATA);
    if (data == -ENXIO) break;
    at = std::max(at, data);
    const long hole = kernel(SYS_lseek, from, at, SEEK_HOLE);
    kernel(SYS_lseek, to, at, SEEK_SET);
    for (const long end = hole > at ? hole : size; at < end;) {
      const long sent = kernel(SYS_sendfile, to, from, &at, end - at);
      if (sent <= 0 && sent != -EINTR) return sent;
    }
  }
  return kernel(SYS_ftruncate, to, size);
}

long make_copy(const Status& status, int from_folder, const char* from, int to_folder,
               const char* to, Content content) {
  if (S_ISLNK(status.st_mode)) {
    Path target;
    const long size = kernel(SYS_readlinkat, from_folder, from, target.data(), target.room());
    if (size < 0) return size;
    target.cut_to(static_cast<size_t>(size));
    return kernel(SYS_symlinkat, target.c_str(), to_folder, to);
  }
  if (!S_ISREG(status.st_mode))
    return kernel(SYS_mknodat, to_folder, to, status.st_mode, status.st_rdev);
  const Descriptor copy(to_folder, to, O_WRONLY | O_CREAT | O_EXCL, 0600);
  if (*copy < 0 || content == Content::kNone) return std::min(*copy, 0);
  const Descriptor original(from_folder, from, O_RDONLY);
  return *original < 0 ? *original : copy_bytes(*original, *copy, status.st_size);
}

long move_folder(const Status& status, int from_folder, const char* from, int to_folder,
                 const char* to) {
  const long removed = kernel(SYS_unlinkat, to_folder, to, AT_REMOVEDIR);
  if (removed < 0 && removed != -ENOENT) return removed;
  if (const long made = kernel(SYS_mkdirat, to_folder, to, 0700); made < 0) return made;
  const Descriptor copy(to_folder, to, O_PATH | O_DIRECTORY);
  const long moved = for_each_entry(from_folder, from, [&](int folder, const dirent& entry) {
    return rename_anywhere(folder, entry.d_name, *copy, entry.d_name, 0);
  });
  copy_style(status, to_folder, to);
  return moved < 0 ? moved : kernel(SYS_unlinkat, from_folder, from, AT_REMOVEDIR);
}

}  // namespace

void copy_style(const Status& original, int folder, const char* path) {
  const std::array times{original.st_atim, original.st_mtim};
  if (!S_ISLNK(original.st_mode)) kernel(SYS_fchmodat, folder, path, original.st_mode & 07777);
  kernel(SYS_utimensat, folder, path, times.data(), AT_SYMLINK_NOFOLLOW);
  kernel(SYS_fchownat, folder, path, original.st_uid, original.st_gid, AT_SYMLINK_NOFOLLOW);
}

// Not inlined, so that its buffers are not in each frame of a walk down a tree.
[[gnu::noinline]] long copy_entry(int from_folder, const char* from, int to_folder, const char* to,
                                  Content content, bool replaces) {
  Status status;
  if (const long fault = status_of(from_folder, from, status); fault < 0) return fault;
  const std::string_view folder(to, name_of(to).data());
  const Path draft(folder, ".ridgeline-draft-", kernel(SYS_gettid));
  if (draft.is_too_long()) return -ENAMETOOLONG;
  long result = make_copy(status, from_folder, from, to_folder, draft.c_str(), content);
  if (result == 0) {
    result = replaces ? rename_in_kernel(to_folder, draft.c_str(), to_folder, to, 0)
                      : kernel(SYS_linkat, to_folder, draft.c_str(), to_folder, to, 0);
  }
  kernel(SYS_unlinkat, to_folder, draft.c_str(), 0);
  if (result == 0) copy_style(status, to_folder, to);
  return result;
}

long rename_anywhere(int from_folder, const char* from, int to_folder, const char* to,
                     unsigned flags) {
  const long renamed = rename_in_kernel(from_folder, from, to_folder, to, flags);
  if (renamed != -EXDEV || (flags & ~unsigned{RENAME_NOREPLACE}) != 0) return renamed;
  Status status;
  if (flags != 0 && status_of(to_folder, to, status) == 0) return -EEXIST;
  if (const long fault = status_of(from_folder, from, status); fault < 0) return fault;
  if (S_ISDIR(status.st_mode)) return move_folder(status, from_folder, from, to_folder, to);
  const long copied = copy_entry(from_folder, from, to_folder, to, Content::kWhole, flags == 0);
  return copied < 0 ? copied : kernel(SYS_unlinkat, from_folder, from, 0);
}

}  // namespace ridgeline::preload
