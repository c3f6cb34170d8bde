#pragma once

#include "job/job.h"
#include "job/rewrite_result.h"

namespace ridgeline {

/// Serves a checkpoint in fp8 or int4 in place of one in 16 bits.
RewriteResult narrow_server_weights(Job& job, Dtype dtype);

}  // namespace ridgeline
