#pragma once

#include "decode/timeline/timeline.h"

namespace ridgeline {

/// Completes a timeline that a reader has filled with loose events: sets aside wild times, moves
/// the origin to the first event, nests each thread, and ties GPU events to launches and ops.
void link(Timeline& timeline);

}  // namespace ridgeline
