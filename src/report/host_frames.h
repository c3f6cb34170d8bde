#pragma once

#include <string>
#include <vector>

#include "decode/timeline/timeline.h"
#include "job/program/program.h"

namespace ridgeline {

inline constexpr size_t kMaxFrames = 7;

std::string_view phase_of(Pass pass);
/// Loading, uploading and the job's own work belong to no pass, whichever their op is in.
std::string_view phase_of(const Op& op, const Action& action);

/// What an action runs inside, outermost first: its phase, annotations, modules and line.
std::vector<std::string> frames_around(const Op& op, const Action& action, bool trains,
                                       const Timeline& timeline);

}  // namespace ridgeline
