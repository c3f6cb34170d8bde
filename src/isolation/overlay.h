#pragma once

#include <string>

#include "io/scratch.h"
#include "isolation/paths.h"

namespace ridgeline::isolation {

/// The job sees this subfolder of a layer in the place of the whole.
constexpr const char* kShownFolder = "shown";

/// Moves this process, which must have one thread, into a private mount namespace in which an
/// overlay covers every writable filesystem. What none can cover is read-only. Returns whether
/// every rename works there as it does outside. Throws `Error`, also if a path that the job is
/// known to use cannot be covered.
bool enter_overlays(const Scratch& layer, const Paths& kept, const Paths& used);

/// Whether a sound job that uses these folders is likely to meet one of the overlays' limits.
bool overlays_may_fail(const Paths& used);

}  // namespace ridgeline::isolation
