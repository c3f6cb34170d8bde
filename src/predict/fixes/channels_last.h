#pragma once

#include "job/job.h"
#include "job/rewrite_result.h"

namespace ridgeline::fixes::channels_last {

/// Lays the weights out as NHWC too, as the compiler and an edit do, and the applier does not.
RewriteResult lay_out(Job& job);

}  // namespace ridgeline::fixes::channels_last
