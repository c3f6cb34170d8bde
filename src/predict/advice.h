#pragma once

#include "machine/simulator/replay.h"
#include "predict/fixes/fix.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

/// Tries every fix alone and ranks those that pay; then finds the smallest set of fixes that lose
/// no accuracy and together give the shortest step.
void advise(const Job& job, Report& report);

/// The fields of a result that come from one fix's rewrite.
Advice describe_fix(const Fix& fix, const RewriteResult& outcome);

/// Sorts a report's fixes, and moves those that save little to `not_worth_it`.
void rank_fixes(Report& report);

}  // namespace ridgeline
