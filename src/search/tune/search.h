#pragma once

#include <functional>

#include "search/tune/runner.h"
#include "search/tune/trial_predictor.h"

namespace ridgeline {

using RunTrial = std::function<TrialRun(const TrialRequest&)>;

/// Runs the untouched job, then the fixes that the simulator expects most of, and goes on from the
/// best trial's own recording. After a bad trial the likeliest culprit is set aside; the one whose
/// absence cures it is refused, and the others get another chance.
///
///     trial 2   amp, compile, cuda-graphs   crashes: set cuda-graphs aside
///     trial 3   amp, compile                crashes: set amp aside
///     trial 4   tf32, compile               faster: refuse amp
///     trial 5   tf32, compile, cuda-graphs  faster
///
/// Throws `Error` if the untouched job cannot be timed.
Tuning search(const TuneSettings& settings, const RunTrial& run_trial,
              const std::function<void(const Tuning&)>& after_trial);

}  // namespace ridgeline
