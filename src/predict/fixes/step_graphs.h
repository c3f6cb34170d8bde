#pragma once

#include "job/program/program.h"

namespace ridgeline {

/// What a graph cannot hold: the host's own work, and its waits.
bool breaks_graph(const Op& op);
/// Puts a step in graphs, from break to break. Of a pass of `generate` it takes the model alone.
void capture(Program& program);

}  // namespace ridgeline
