#pragma once

// What the stand-ins for `exec` need of the library that they are part of.

#include <string_view>

#include "text.h"

namespace ridgeline::preload {

/// Where this library was loaded from, or "" if that cannot be told.
std::string_view library_path();

/// Sets `actual` to where the kernel finds what the job calls `path`. Returns 0 or a negative
/// errno.
long locate_program(const char* path, Path& actual);

}  // namespace ridgeline::preload
