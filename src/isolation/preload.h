#pragma once

// The way of isolating that needs no privilege. preload/ has the library that does the work.

#include "io/scratch.h"
#include "isolation/paths.h"

namespace ridgeline::isolation {

/// Lays out in the layer's folder what the library expects there.
void prepare_for_library(const Scratch& layer, const Paths& kept);

/// Whether this kernel can refuse a write that goes round the library.
bool has_landlock();

/// Makes the kernel refuse this process, and its children, any such write. It does as much of that
/// as this kernel can.
void refuse_other_writes(const Scratch& layer, const Paths& kept);

}  // namespace ridgeline::isolation
