#pragma once

// Advice is first written for a loop of the user's own. A framework's user has no such loop, and no
// loader or model to edit, but only arguments. So each `AdviceKind` is restated as the framework's
// setting, if it has one.

#include "frontends/trace/trace_job.h"
#include "ridgeline/results/report.h"
#include "ridgeline/results/whatif.h"

namespace ridgeline {

void reword_for_framework(const Workload& workload, Report& report);
void reword_for_framework(const Workload& workload, WhatIf& whatif);
void reword_for_framework(const MemoryCrash& crash, OutOfMemory& explained);

}  // namespace ridgeline
