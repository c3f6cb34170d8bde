#pragma once

// The way of isolating that needs no privilege. preload/ has the library that does the work.

#include "base/io/scratch.h"
#include "capture/isolation/kept.h"

namespace ridgeline::isolation {

/// Lays out in the layer's folder what the library expects there. What the job puts in shared
/// memory goes to `memory`, a folder there, unless that is null.
void prepare_for_library(const Scratch& layer, const Scratch* memory, const RealPaths& real);

/// Whether this kernel can refuse a write that goes round the library.
bool has_landlock();

/// Makes the kernel refuse this process, and its children, any such write. With no Landlock it
/// does as much of that as it can, and otherwise it throws `Error` if it cannot do all.
void refuse_other_writes(const Scratch& layer, const Scratch* memory, const RealPaths& real);

}  // namespace ridgeline::isolation
