#pragma once

#include <string>
#include <vector>

#include "ridgeline/diff.h"

namespace ridgeline {

/// Compares `after` with the median of several runs of one job. Throws `Error`.
Diff diff_runs(const std::vector<std::string>& baselines, const std::string& after,
               const Options& options);

}  // namespace ridgeline
