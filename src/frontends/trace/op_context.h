#pragma once

#include "frontends/trace/workload.h"
#include "job/program/program.h"

namespace ridgeline {

/// Notes on each op what the trace shows around it, so that nothing later needs the trace.
void note_context(const Workload& workload, Program& program);

}  // namespace ridgeline
