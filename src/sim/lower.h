#pragma once

#include <optional>

#include "cost/machine.h"
#include "sim/graph.h"

namespace ridgeline {

/// Times each op's kernels, and links the actions into a graph, which refers to the program.
Graph lower(const Program& program, const Machine& machine);

}  // namespace ridgeline
