#pragma once

#include <string_view>

#include "capture/isolation/changes.h"

namespace ridgeline::preload {

using Fact = isolation::Changes::Fact;

/// The layer is the folder that this library was loaded from. It is opened at the first call, which
/// can come before any constructor has run. A process that cannot open it is ended.
isolation::Changes& changes();
/// The folder that stands for the root among the job's own files.
std::string_view own_root();

/// Where the job believes a path to be that the kernel has given out.
std::string_view without_own_root(std::string_view path);

}  // namespace ridgeline::preload
