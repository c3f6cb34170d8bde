#pragma once

#include <string>

#include "capture/record/run.h"
#include "ridgeline/gpu.h"

namespace ridgeline {

/// Throws `Error` for a GPU whose libraries are not modelled.
void check_simulable(const Gpu& gpu);

/// Runs a PyTorch job that believes it has this GPU, until its steps are known, and saves the
/// recording that it would have left in `folder`. There is none if the job is refused, or fails at
/// once.
RunResult simulate(const RunSettings& settings, const Gpu& gpu, const std::string& folder,
                   const Isolation& isolation);

}  // namespace ridgeline
