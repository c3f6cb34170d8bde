#pragma once

#include <optional>

#include "frontends/trace/workload.h"
#include "ridgeline/gpu.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

/// How much of the GPU's peak rates a step of `step_ms` uses, and how much of the time of the
/// kernels that the steps launched has no model, is inside graphs, or is compiled.
Utilisation measure_utilisation(const Workload& workload, const std::optional<Gpu>& gpu,
                                double step_ms);

}  // namespace ridgeline
