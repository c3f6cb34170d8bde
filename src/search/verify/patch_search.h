#pragma once

// Looks for the edits to the user's files that pay. They are added one at a time, and each is kept
// if the job is then faster. The whole is offered only once the referee has passed it, and has
// timed it afresh against the untouched job.

#include "search/verify/referee.h"

namespace ridgeline {

/// Of the budget, for the search among fixes at run time that comes first.
inline constexpr double kShareOfRunTimeSearch = 1.0 / 3;

/// `tuning` is what the fixes at run time have gained. No failure is thrown: the patch then says
/// why it has no edits.
Patch search_for_patch(const TuneSettings& settings, const Tuning& tuning,
                       const std::string& python, TrialRunner& runner, const Say& say);

}  // namespace ridgeline
