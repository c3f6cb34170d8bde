#pragma once

#include "report/results/verification.h"
#include "ridgeline/results/report.h"
#include "search/tune/job_version.h"

namespace ridgeline {

/// Fills in the peaks of memory, and the modules and lines whose cost has changed. A line is known
/// by its text, since an edit moves all those below it.
void find_changed_places(const Report& before, const Report& after, const JobVersion& base,
                         Verification& verification);

}  // namespace ridgeline
