#pragma once

#include "ui/cli/job_commands.h"

namespace ridgeline::cli {

/// `run --simulate`. The job runs once for each GPU, and leaves a recording in `folder` each time.
Exit simulate_and_report(const RunFlags& flags, const std::string& folder,
                         const Isolation& isolation);

}  // namespace ridgeline::cli
