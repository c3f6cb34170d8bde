#pragma once

#include "program/program.h"

namespace ridgeline::fixes::cuda_graphs {

/// Replays clipping and the optimiser's update from graphs, where the applier would.
void capture_updates(Program& program);

}  // namespace ridgeline::fixes::cuda_graphs
