#pragma once

// The kernel's file operations, as the job should see them. Each takes what its `...at` call takes.

#include "place.h"

namespace ridgeline::preload {

long open_at(int base, const char* path, int flags, mode_t mode);
long stat_at(int base, const char* path, Status* status, int flags);
long statx_at(int base, const char* path, int flags, unsigned mask, struct statx* status);
long read_link_at(int base, const char* path, char* buffer, size_t size);
long make_folder_at(int base, const char* path, mode_t mode);
long unlink_at(int base, const char* path, int flags);
long rename_at(int from_base, const char* from, int to_base, const char* to, unsigned flags);
long link_at(int from_base, const char* from, int to_base, const char* to, int flags);
long change_mode_at(int base, const char* path, mode_t mode, int flags);
long set_times_at(int base, const char* path, const timespec* times, int flags);

/// Each readies a place, so that its `actual()` may be given to the kernel for such an act.
long ready_to_open(Place& place, int flags);
long ready_to_make(Place& place);

/// Returns the path whose mode, owner, times or attributes may be changed: for a real folder, its
/// shadow. On a failure it returns null, and sets `fault`.
const char* ready_to_restyle(Place& place, long& fault);

/// Calls `act(path)` with where to make something new.
template <typename Act>
long make_at(int base, const char* path, Act act) {
  Place place(base, path, Follow::kNever);
  const long fault = ready_to_make(place);
  return fault < 0 ? fault : act(place.actual());
}

/// Calls `act(path)` with what to restyle. No link is left to follow.
template <typename Act>
long restyle_at(int base, const char* path, int flags, Act act) {
  const bool is_base = (flags & AT_EMPTY_PATH) != 0 && path != nullptr && *path == '\0';
  Place place = is_base ? Place(base) : Place(base, path, follow_by(flags));
  long fault = 0;
  const char* actual = ready_to_restyle(place, fault);
  return actual == nullptr ? fault : act(actual);
}

/// Whether a descriptor has one of the user's files open, which must not be restyled through it.
bool holds_real_file(int descriptor);

}  // namespace ridgeline::preload
