#pragma once

#include <string>
#include <vector>

#include "base/io/scratch.h"
#include "capture/isolation/caches.h"
#include "capture/isolation/kept.h"

namespace ridgeline::isolation {

/// The job sees this subfolder of a layer in the place of the whole.
constexpr const char* kShownFolder = "shown";

/// Moves this process, which must have one thread, into a private mount namespace in which an
/// overlay covers every writable filesystem. What none can cover is read-only. Throws `Error`, also
/// if a path that the job is known to use cannot be covered.
void enter_overlays(const Scratch& layer, const RealPaths& real, const Paths& used);

/// Where the overlays of that layer have left what the job wrote.
std::vector<Written> written_to_overlays(const Scratch& layer);

/// Whether a sound job that uses these folders is likely to meet one of the overlays' limits.
bool overlays_may_fail(const Paths& used);

}  // namespace ridgeline::isolation
