#pragma once

#include <span>

#include "frontends/trace/workload.h"
#include "ridgeline/gpu.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

/// Gives a row the findings of its launches, each weighted by its time.
void judge_kernel(std::span<const Counters> launches, KernelRow& row);

/// Turns a row's findings into time of the report's step.
void price_findings(const Report& report, KernelRow& row);

/// What grids, blocks, registers and shared memory alone say of the report's largest kernels.
void judge_launches(const Workload& workload, const std::optional<Gpu>& gpu, Report& report);

}  // namespace ridgeline
