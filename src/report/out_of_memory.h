#pragma once

#include "decode/timeline/timeline.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

/// What filled the GPU, what the whole step would have needed, and the changes that would fit,
/// cheapest first.
OutOfMemory explain_crash(const MemoryCrash& crash);

}  // namespace ridgeline
