#pragma once

#include <vector>

#include "ridgeline/results/report.h"

namespace ridgeline {

/// Splits all of the step that is not arithmetic at the peak rate. Nothing for a job with no
/// collectives, or whose MFU is unknown.
std::vector<MfuLoss> mfu_losses(const Report& report);

}  // namespace ridgeline
