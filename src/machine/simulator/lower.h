#pragma once

#include <optional>

#include "machine/cost/machine.h"
#include "machine/simulator/graph.h"

namespace ridgeline {

/// Times each op's kernels, and links the actions into a graph, which refers to the program.
Graph lower(const Program& program, const Machine& machine);

}  // namespace ridgeline
