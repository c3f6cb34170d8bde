#pragma once

#include <string>

#include "render/screen.h"
#include "ridgeline/results/diff.h"

namespace ridgeline {

std::string render_diff(const Diff& diff, ScreenStyle style);
std::string to_markdown(const Diff& diff);

}  // namespace ridgeline
