#pragma once

#include "frontends/trace/workload.h"
#include "job/program/program.h"
#include "machine/cost/constants.h"
#include "machine/simulator/lower.h"

namespace ridgeline {

/// A step as it runs with no profiler. The program refers to the workload and the origins.
Program extract_real_step(const Workload& workload, const Origins& origins, const Step& step,
                          const Machine& machine);

/// The whole trace as it was recorded, with the profiler's cost left in.
Program extract_recording(const Workload& workload);

}  // namespace ridgeline
