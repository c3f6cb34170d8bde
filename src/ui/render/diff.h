#pragma once

#include <string>

#include "ridgeline/results/diff.h"
#include "ui/render/screen.h"

namespace ridgeline {

/// `by` is "module", "source" or "phase", or else empty.
std::string render_diff(const Diff& diff, ScreenStyle style, std::string_view by = "");
std::string to_markdown(const Diff& diff, std::string_view by = "", bool with_energy = false);

}  // namespace ridgeline
