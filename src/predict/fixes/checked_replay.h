#pragma once

#include "predict/fixes/fix.h"

namespace ridgeline::fixes::cuda_graphs {

/// Rewrites the job as the engine in replay/ would run it.
RewriteResult replay_checked(Job& job);

}  // namespace ridgeline::fixes::cuda_graphs
