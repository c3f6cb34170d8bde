#pragma once

#include <optional>

#include "base/io/json_cursor.h"
#include "decode/timeline/run_profile.h"

namespace ridgeline::kineto {

/// Nothing if it covers no step.
std::optional<RunProfile> read_run_profile(JsonCursor& json);

}  // namespace ridgeline::kineto
