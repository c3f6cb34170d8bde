#include "place.h"

#include "entries.h"

namespace ridgeline::preload {
namespace {

constexpr int kMaxLinks = 40;  // as in the kernel

Place::Side side_of(std::string_view path) {
  bool is_kept = false;
  for (size_t end = 0; end < path.size();) {
    end = std::min(path.find('/', end + 1), path.size());
    const std::string_view start(path.data(), end);
    if (changes().has(Fact::kOwned, start)) return Place::Side::kOwn;
    is_kept = is_kept ? !changes().has(Fact::kGuarded, start) : changes().has(Fact::kKept, start);
  }
  return is_kept ? Place::Side::kKept : Place::Side::kReal;
}

long read_link(const char* link, Path& target) {
  const long size = kernel(SYS_readlinkat, AT_FDCWD, link, target.data(), target.room());
  if (size >= 0) target.cut_to(static_cast<size_t>(size));
  return std::min(size, 0L);
}

/// A link in /proc can lead to a pipe or to a removed file, whatever its text says.
bool leads_to_its_text(const char* link, const Path& text) {
  if (!text.view().starts_with('/')) return text.view().find(':') == std::string_view::npos;
  Status by_link;
  Status by_text;
  return kernel(SYS_newfstatat, AT_FDCWD, link, &by_link, 0) == 0 &&
         status_of(AT_FDCWD, text.c_str(), by_text) == 0 && by_link.st_ino == by_text.st_ino &&
         by_link.st_dev == by_text.st_dev;
}

/// The job was handed it so, as with `> log.txt`, and may open it again as /dev/stdout.
bool is_open_for_writing(std::string_view link, const Status& status) {
  return parent_of(link).ends_with("/fd") && (status.st_mode & S_IWUSR) != 0;
}

}  // namespace

bool is_untouched(const char* path) {
  if (changes().has_touched_links()) return false;
  for (std::string_view rest = path; !rest.empty();) {
    const std::string_view name = take_until('/', rest);
    if (name == ".." || changes().may_have_touched(name)) return false;
  }
  return true;
}

Place::Place(int base, const char* path, Follow follow) {
  if (path == nullptr || *path == '\0') {
    fault_ = path == nullptr ? -EFAULT : -ENOENT;
    return;
  }
  Path rest(without_own_root(path));
  is_diverted_ = rest.view() != path;
  if (*path != '/') fault_ = start_at(base);
  if (fault_ == 0) fault_ = walk(rest, follow);
}

Place::Place(int descriptor) : fault_(start_at(descriptor)) {
  if (fault_ == 0) fault_ = look();
}

std::string_view Place::path() const {
  return {own_.c_str() + own_root().size(), own_.size() - own_root().size()};
}

long Place::take_over() {
  if (!is_real()) return 0;
  changes().touch_name(name_of(path()));
  if (!changes().add(Fact::kOwned, path())) return -ENOSPC;
  side_ = Side::kOwn;
  return 0;
}

long Place::start_at(int base) {
  Path start;
  if (base == AT_FDCWD) {
    const long size = kernel(SYS_getcwd, start.data(), start.room());
    if (size < 0) return size;
    start.cut_to(static_cast<size_t>(size) - 1);
  } else if (read_link(Text<40>("/proc/self/fd/", long{base}).c_str(), start) < 0) {
    return -EBADF;
  }
  if (!start.view().starts_with('/')) return -ENOTDIR;
  const std::string_view seen = without_own_root(start.view());
  is_diverted_ |= seen.size() != start.size();
  if (seen != "/") own_.add(seen);
  return 0;
}

/// Finds the side and the status of the path so far.
long Place::look() {
  if (own_.is_too_long()) return -ENAMETOOLONG;
  side_ = side_of(path());
  is_diverted_ |= is_own();
  const long fault = status_of(AT_FDCWD, actual(), status_);
  if (fault < 0) status_ = {};
  return fault == -ENOENT ? 0 : fault;
}

/// Puts the link's target before what comes after it. Returns 1 if only the kernel can follow it.
long Place::follow_link(Path& rest, std::string_view after) {
  Path target;
  if (const long fault = read_link(actual(), target); fault < 0) return fault;
  if (path().starts_with("/proc/") &&
      (!leads_to_its_text(real(), target) || is_open_for_writing(path(), status_)))
    return 1;
  own_.cut_to(own_root().size() + (target.view().starts_with('/') ? 0 : parent_of(path()).size()));
  target.add(after);
  rest.cut_to(0);
  rest.add(without_own_root(target.view()));
  return target.is_too_long() ? -ENAMETOOLONG : 0;
}

long Place::walk(Path& rest, Follow follow) {
  if (rest.is_too_long()) return -ENAMETOOLONG;
  std::string_view ahead = rest.view();
  for (int links = 0;;) {
    ahead.remove_prefix(std::min(ahead.find_first_not_of('/'), ahead.size()));
    const std::string_view name(ahead.data(), std::min(ahead.find('/'), ahead.size()));
    ahead.remove_prefix(name.size());
    const bool is_last = ahead.find_first_not_of('/') == std::string_view::npos;
    ends_in_dots_ = name.empty() || is_dots(name);
    if (name == "..") own_.cut_to(own_root().size() + parent_of(path()).size());
    if (!ends_in_dots_) {
      own_.add("/");
      own_.add(name);
    }
    if (const long fault = look(); fault < 0) return fault;

    const bool follows =
        !is_last || follow == Follow::kYes || (follow == Follow::kIfSlash && !ahead.empty());
    if (S_ISLNK(status_.st_mode) && follows) {
      if (++links > kMaxLinks) return -ELOOP;
      const long result = follow_link(rest, ahead);
      if (result < 0) return result;
      if (result > 0) return ahead.empty() ? 0 : -ENOENT;
      ahead = rest.view();
      continue;
    }
    if (status_.st_mode == 0) return is_last ? 0 : -ENOENT;
    if (!ahead.empty() && !is_folder()) return -ENOTDIR;
    if (is_last) return 0;
  }
}

}  // namespace ridgeline::preload
