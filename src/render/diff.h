#pragma once

#include <string>

#include "render/screen.h"
#include "ridgeline/results/diff.h"

namespace ridgeline {

/// `by` is "module", "source" or "phase", or else empty.
std::string render_diff(const Diff& diff, ScreenStyle style, std::string_view by = "");
std::string to_markdown(const Diff& diff, std::string_view by = "");

}  // namespace ridgeline
