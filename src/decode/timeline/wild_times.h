#pragma once

#include "decode/timeline/timeline.h"

namespace ridgeline {

/// Removes and counts events whose times cannot be true, so that they never stretch the span:
/// a stamp of zero in a trace whose clock is far from zero, and a minority that lies hours away.
void set_aside_wild_times(Timeline& timeline);

}  // namespace ridgeline
