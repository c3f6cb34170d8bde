#pragma once

#include <string>
#include <vector>

#include "capture/isolation/paths.h"

namespace ridgeline::isolation {

struct Mount {
  std::string path;
  std::string type;
  bool is_writable = false;

  /// Whether it holds files that a job could change, rather than a view of the kernel.
  bool needs_cover() const;
  bool is_in_memory() const { return type == "tmpfs" || type == "ramfs"; }
};

/// Those that no other hides, each after the one that it lies in.
std::vector<Mount> visible_mounts();

const Mount& mount_of(const std::string& path, const std::vector<Mount>& mounts);

/// The sockets that have paths, such as those of the GPU's daemons.
Paths bound_sockets();

}  // namespace ridgeline::isolation
