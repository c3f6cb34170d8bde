#pragma once

#include "capture/record/attach.h"
#include "report/results/attachment.h"

namespace ridgeline::cli {

/// Adds the samples up, and looks for a hang in them.
Attachment describe_samples(int pid, const JobSamples& job);

}  // namespace ridgeline::cli
