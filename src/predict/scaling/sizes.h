#pragma once

#include "job/job.h"
#include "job/rewrite_result.h"

namespace ridgeline {

// These change what a step does, and so are no fixes. They come before every fix.

RewriteResult scale_batch(Job& job, double scale);
/// Gives each request's context so many times the tokens.
RewriteResult scale_context(Job& job, double scale);

}  // namespace ridgeline
