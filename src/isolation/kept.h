#pragma once

// The folders in which an isolated job writes for real.

#include "isolation/paths.h"

namespace ridgeline::isolation {

/// Devices, shared memory and the kernel's own files.
Paths system_folders();

/// Where compilers and downloads keep their caches, by the rules of each. Those that are missing
/// are made. One that holds the working folder or the home folder is more than a cache, and is left
/// out.
Paths cache_folders();

}  // namespace ridgeline::isolation
