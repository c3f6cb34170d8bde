#pragma once

#include <functional>
#include <string>

#include "frontends/script/script_runner.h"

namespace ridgeline {

/// Gives nothing if the changed job fails, or if we have been asked to end.
using RunProbe = std::function<std::optional<WholeRun>(const MemoryProbe&)>;
using SearchByProbes = std::function<FitSearch(const WholeRun&, double room_mib, const RunProbe&)>;

/// Throws `Error` for a GPU whose libraries are not modelled.
void check_simulable(const Gpu& gpu);

/// Runs a PyTorch job that believes it has this GPU, until its steps and its peak are known, and
/// saves the recording that it would have left in `folder`, with what `search` finds if that is
/// given. There is none if the job is refused, or fails at once.
RunResult simulate(const RunSettings& settings, ScanSettings scan, const Gpu& gpu,
                   const std::string& folder, const Isolation& isolation,
                   const SearchByProbes& search);

}  // namespace ridgeline
