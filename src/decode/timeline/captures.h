#pragma once

#include "decode/timeline/timeline.h"

// `run --graphs` records the ops of each CUDA graph's capture under "graph capture#N", and puts
// each of its launches under "graph replay#N".
namespace ridgeline {

/// Moves the captures out of `timeline.host`: their ops ran no kernels, long before the steps.
void set_aside_captures(Timeline& timeline);

/// The capture that a graph's launch replays, or null.
const Capture* capture_of(const Timeline& timeline, const HostEvent& launch);

}  // namespace ridgeline
