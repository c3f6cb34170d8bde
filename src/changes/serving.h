#pragma once

#include "changes/fix.h"

namespace ridgeline {

/// A server's kernels are fused and its loop is not the user's, so only its own settings can be
/// advised. This stands in for every fix on its traces.
Outcome apply_to_server(const Fix& fix, Program& program, const FixContext& context);

/// Gives each request's context so many times the tokens. Like `scale_batch`, it comes before every
/// fix.
Outcome scale_context(Program& program, double scale, const Machine& machine);

}  // namespace ridgeline
