#pragma once

#include "frontends/trace/workload.h"
#include "job/program/program.h"
#include "machine/cost/machine.h"

namespace ridgeline {

/// The run profile that describes the workload's steps, or null.
const RunProfile* run_profile_of(const Workload& workload);

/// Gives a profiled step the host time of the whole run, and calibrates it to the mean step.
///
/// The samples of the stack say how long input, the user's own Python and the pauses between steps
/// take. Those are set as they were measured. What is left of the step is launching and waiting for
/// the GPU, which the profile tells apart.
void fit_to_run_profile(const Workload& workload, const Step& step, const Machine& machine,
                        Program& program);

}  // namespace ridgeline
