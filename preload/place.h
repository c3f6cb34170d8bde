#pragma once

#include "kernel.h"
#include "layer.h"
#include "text.h"

namespace ridgeline::preload {

/// What becomes of a link at the end of a path.
enum class Follow : uint8_t { kYes, kIfSlash, kNever };

inline Follow follow_by(int at_flags) {
  return (at_flags & AT_SYMLINK_NOFOLLOW) != 0 ? Follow::kIfSlash : Follow::kYes;
}

/// Whether the kernel may be given a path as it is, for reading, if it does not end in a link.
bool is_untouched(const char* path);

/// Where a path of the job's leads. It walks the path as the kernel would, but through the layer.
class Place {
 public:
  enum class Side : uint8_t {
    kReal,  // the user's, which must not change
    kOwn,   // in the layer
    kKept,  // real, and the job may change it
  };

  Place(int base, const char* path, Follow follow);
  /// Of what a descriptor has open.
  explicit Place(int descriptor);

  /// Why not even its folder can be reached, or 0.
  long fault() const { return fault_; }
  /// That, or ENOENT if nothing is there.
  long absence() const { return fault_ < 0 ? fault_ : status_.st_mode == 0 ? -ENOENT : 0; }
  bool exists() const { return absence() == 0; }
  bool is_folder() const { return S_ISDIR(status_.st_mode); }
  const Status& status() const { return status_; }
  bool is_real() const { return side_ == Side::kReal; }
  bool is_own() const { return side_ == Side::kOwn; }
  /// Whether the kernel, given the job's own words, would have gone elsewhere.
  bool is_diverted() const { return is_diverted_; }
  bool ends_in_dots() const { return ends_in_dots_; }

  /// Absolute and with no links, as the job sees it. The root is "".
  std::string_view path() const;
  const char* real() const { return path().empty() ? "/" : path().data(); }
  const char* own() const { return own_.c_str(); }
  /// The one of those two that holds it now.
  const char* actual() const { return is_own() ? own() : real(); }

  /// From now on the layer alone answers for it.
  long take_over();

 private:
  long start_at(int base);
  long walk(Path& rest, Follow follow);
  long look();
  long follow_link(Path& rest, std::string_view after);

  Path own_{own_root()};
  Status status_{};
  Side side_ = Side::kReal;
  bool is_diverted_ = false;
  bool ends_in_dots_ = false;
  long fault_ = 0;
};

/// Calls `act(base, path)` with what the kernel should be given, for an act that changes nothing.
template <typename Act>
long read_at(int base, const char* path, Follow follow, Act act) {
  if (path == nullptr || *path == '\0') return act(base, path);
  char letter = 0;
  if (is_untouched(path) &&
      (follow != Follow::kYes || kernel(SYS_readlinkat, base, path, &letter, 1) < 0))
    return act(base, path);
  const Place place(base, path, follow);
  if (!place.is_diverted()) return act(base, path);
  return place.exists() ? act(AT_FDCWD, place.actual()) : place.absence();
}

/// Likewise for an act that takes only a path. It reports as glibc does.
template <typename Act>
int read_path(const char* path, Follow follow, Act act) {
  return finish(
      read_at(AT_FDCWD, path, follow, [&](int, const char* actual) { return act(actual); }));
}

}  // namespace ridgeline::preload
