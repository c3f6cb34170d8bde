#pragma once

#include "report/results/patch.h"
#include "ui/render/screen.h"

namespace ridgeline {

void write_patch(Screen& screen, const Patch& patch);

/// The diff under a first line, which `git apply` passes over, and by which `check_output` knows
/// it.
std::string patch_file_text(const Patch& patch);
/// For a pull request.
std::string to_markdown(const Patch& patch);

}  // namespace ridgeline
