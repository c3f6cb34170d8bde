#pragma once

#include <string>

#include "record/run.h"
#include "ridgeline/gpu.h"

namespace ridgeline {

/// Throws `Error` for a GPU whose libraries are not modelled.
void check_simulable(const Gpu& gpu);

/// Runs a PyTorch job that believes it has this GPU, until its steps are known, and saves the
/// recording that it would have left as `path`. There is none if the job fails or is refused.
RunResult simulate(const RunSettings& settings, const Gpu& gpu, const std::string& path,
                   const Isolation& isolation);

}  // namespace ridgeline
