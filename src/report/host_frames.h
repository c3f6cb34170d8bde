#pragma once

#include <string>
#include <vector>

#include "decode/timeline/timeline.h"
#include "job/program/program.h"

namespace ridgeline {

inline constexpr size_t kMaxFrames = 7;

/// What an op runs inside, outermost first: its pass, annotations and modules, and then its line.
std::vector<std::string> frames_around(const Op& op, bool trains, const Timeline& timeline);

}  // namespace ridgeline
