#pragma once

// The folders in which an isolated job writes for real.

#include "capture/isolation/paths.h"

namespace ridgeline::isolation {

/// Of the folders that hold a path, the innermost decides.
struct RealPaths {
  Paths kept;
  Paths guarded;  // inside a kept folder, and isolated all the same

  bool holds(std::string_view path) const;
};

/// Where /dev/shm leads, or "" if the job could not write there.
std::string shared_memory();

/// Whether processes outside the job must see what it puts in shared memory: the server of a shared
/// GPU, or other ranks that a launcher has started on this node.
bool has_peers_in_shared_memory();

/// Devices and the kernel's own files. Shared memory is guarded whole or, for a job that has peers
/// there, entry by entry.
RealPaths system_paths(bool has_peers);

}  // namespace ridgeline::isolation
