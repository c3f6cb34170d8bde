#pragma once

#include "io/sqlite.h"
#include "profile/timeline.h"
#include "readers/read_settings.h"

namespace ridgeline {

/// Reads an export of Nsight Systems into a timeline that is not yet linked. The tables that hold
/// the host's name, command line and environment are never opened.
Timeline read_nsys(const Database& database, const ReadSettings& settings);

}  // namespace ridgeline
