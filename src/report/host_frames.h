#pragma once

#include <string>
#include <vector>

#include "profile/timeline.h"
#include "program/program.h"

namespace ridgeline {

inline constexpr size_t kMostFrames = 7;

/// What an op runs inside, outermost first: its pass, annotations and modules, and then its line.
std::vector<std::string> frames_around(const Op& op, bool trains, const Timeline& timeline);

}  // namespace ridgeline
