#pragma once

#include <functional>

#include "search/tune/runner.h"

namespace ridgeline {

using RunTrial = std::function<TrialRun(const TrialRequest&)>;

/// Runs the untouched job, and then each start that state.h's functions propose. Throws `Error` if
/// the untouched job cannot be timed or repeated. No later failure loses a result.
Tuning search(const TuneSettings& settings, const RunTrial& run_trial,
              const std::function<void(const Tuning&)>& after_trial);

}  // namespace ridgeline
