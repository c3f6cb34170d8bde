#pragma once

#include <string>
#include <vector>

#include "decode/read_settings.h"
#include "decode/timeline/timeline.h"

namespace ridgeline {

/// Reads a file, or stdin for "-", whose format is recognised by content. Throws `Error`.
Timeline load_timeline(const std::string& path, const ReadSettings& settings = {});

}  // namespace ridgeline
