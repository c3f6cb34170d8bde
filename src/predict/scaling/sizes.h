#pragma once

#include "job/job.h"
#include "job/outcome.h"

namespace ridgeline {

// These change what a step does, and so are no fixes. They come before every fix.

Outcome scale_batch(Job& job, double scale);
/// Gives each request's context so many times the tokens.
Outcome scale_context(Job& job, double scale);

}  // namespace ridgeline
