#pragma once

#include <optional>

#include "cost/constants.h"
#include "replay/graph.h"
#include "ridgeline/gpu.h"

namespace ridgeline {

/// What a program runs on. With no GPU, work cannot be changed, since nothing could time it.
struct Machine {
  std::optional<Gpu> gpu;
  Constants constants;
};

/// Times each op's kernels, and links the actions into a graph, which refers to the program.
Graph lower(const Program& program, const Machine& machine);

/// Slows the matrix kernels of a graph whose steady load is more than the power limit allows.
/// Returns by what factor.
double apply_power_limit(Graph& graph, const Machine& machine);

}  // namespace ridgeline
