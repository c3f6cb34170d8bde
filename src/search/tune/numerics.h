#pragma once

#include <span>
#include <vector>

#include "search/tune/trial_notes.h"

namespace ridgeline {

/// Holds a trial's results against the untouched job's. Empty if there is nothing to compare.
/// docs/audits.md states the tolerances.
std::vector<NumericsCheck> check_numerics(const Results& untouched, const Results& trial,
                                          bool is_lossy = false);

/// Whether their first weights agree, but for the rounding of a solver or a sum that made them.
bool start_alike(const Results& untouched, const Results& trial);

/// Whether the checks fail only by as much as a job's own steps may amplify rounding.
bool may_be_rounding(std::span<const NumericsCheck> checks);

/// Widens the tolerances by how far the untouched job differs from itself, once its weights have
/// been nudged by a rounding error.
void allow_for_rounding(std::span<const NumericsCheck> nudged, std::span<NumericsCheck> checks);

}  // namespace ridgeline
