#pragma once

#include "base/io/sqlite.h"
#include "decode/read_settings.h"
#include "decode/timeline/timeline.h"

namespace ridgeline {

/// Reads an export of Nsight Systems into a timeline that is not yet linked. The tables that hold
/// the host's name, command line and environment are never opened.
Timeline read_nsys(const Database& database, const ReadSettings& settings);

}  // namespace ridgeline
