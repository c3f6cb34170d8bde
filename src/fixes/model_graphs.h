#pragma once

#include "job/job.h"
#include "job/outcome.h"

namespace ridgeline::fixes::cuda_graphs {

/// What the applier of cuda-graphs does: it captures each model's two passes, and leaves the loop.
Outcome capture_models(Job& job);

}  // namespace ridgeline::fixes::cuda_graphs
