#pragma once

#include "entries.h"
#include "place.h"

namespace ridgeline::preload {

/// Whether the kernel's own listing of this folder is not what the job should see.
inline bool is_shadowed(const Place& folder) {
  return folder.exists() && !folder.is_own() && changes().has(Fact::kShadowed, folder.path());
}

/// Visits the entries that the job sees in a folder that is not its own: the real ones that it has
/// left alone, and then those in the folder's shadow.
template <typename Visit>
long for_each_seen(const Place& folder, Visit visit) {
  Path path(folder.path(), "/");
  const size_t start = path.size();
  const auto if_owned_is = [&](bool wanted) {
    return [&, wanted](int, const dirent& entry) -> long {
      path.cut_to(start);
      path.add(entry.d_name);
      const bool is_seen = changes().has(Fact::kOwned, path.view()) == wanted &&
                           !changes().has(Fact::kUnlisted, path.view());
      return is_seen ? visit(entry) : 0;
    };
  };
  const long real = for_each_entry(AT_FDCWD, folder.real(), if_owned_is(false));
  if (real != 0) return real;
  const long own = for_each_entry(AT_FDCWD, folder.own(), if_owned_is(true));
  return own == -ENOENT ? 0 : own;
}

/// What a stream on a shadowed folder yields in place of glibc's entries. It is read at once, so
/// that a job which changes each file as it goes sees each of them once.
class Listing {
 public:
  /// Makes one for the stream, if it needs one. It replaces any that the stream had.
  static void attach(DIR* stream);
  static void detach(DIR* stream);
  static Listing* of(DIR* stream);

  dirent* next();
  long position() const { return static_cast<long>(position_); }
  void seek(long position) { position_ = static_cast<size_t>(position); }

 private:
  static Listing* claim(DIR* stream);
  long add(const dirent& entry);

  std::atomic<DIR*> stream_;
  Listing* older_;
  char* entries_;
  size_t capacity_;
  size_t size_;
  size_t position_;
};

}  // namespace ridgeline::preload
