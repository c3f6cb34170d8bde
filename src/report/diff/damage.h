#pragma once

#include <optional>
#include <string>

#include "decode/timeline/timeline.h"
#include "report/results/unsound_diff.h"

namespace ridgeline {

/// A `kUnsoundDiff` warning, if a trace has lost enough to move its step.
std::optional<Note> damage_in(const Timeline& timeline);

/// Likewise, if a file that a folder's reader skipped is probably a rank beside the one that it
/// read.
std::optional<Note> lost_rank(const Note& skipped, const std::string& read_path);

}  // namespace ridgeline
