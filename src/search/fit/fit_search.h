#pragma once

#include "frontends/script/simulate.h"

namespace ridgeline {

/// The largest batch, and for a job that does not fit the changes that would. Each is kept only if
/// the job has been simulated with it, and fitted.
FitSearch search_for_fit(const WholeRun& run, double room_mib, const RunProbe& run_probe);

}  // namespace ridgeline
