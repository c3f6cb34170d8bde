#pragma once

#include <optional>
#include <string>

#include "machine/simulator/simulator.h"
#include "ridgeline/gpu.h"

namespace ridgeline {

/// A schedule as a trace in torch.profiler's format, which Perfetto opens.
std::string write_trace(const Graph& graph, const Schedule& schedule,
                        const std::optional<Gpu>& gpu);

}  // namespace ridgeline
