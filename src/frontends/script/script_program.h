#pragma once

#include <span>

#include "decode/timeline/timeline.h"
#include "frontends/script/op_log.h"

namespace ridgeline {

/// Builds the program of these steps, one after another, and replays it from an idle GPU. The
/// timeline carries that program, and shows its ops with their frames, allocations and kernels.
/// Throws `Error`.
Timeline replay_script(const OpLog& log, std::span<const LoggedStep> steps);

}  // namespace ridgeline
