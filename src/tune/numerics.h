#pragma once

#include <vector>

#include "tune/trial_notes.h"

namespace ridgeline {

/// Holds a trial's results against the untouched job's. Empty if there is nothing to compare.
/// docs/tuning.md states the tolerances.
std::vector<NumericsCheck> check_numerics(const Results& untouched, const Results& trial);

}  // namespace ridgeline
