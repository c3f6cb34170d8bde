#pragma once

#include "report/analyse.h"

namespace ridgeline {

/// Gives each kind of step its own answer, and sums up what a user of the model would feel.
void describe_serving(const Workload& workload, const AnalysisOptions& options, Report& report);

}  // namespace ridgeline
