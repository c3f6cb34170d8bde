#pragma once

#include "ridgeline/results/report.h"
#include "ui/render/screen.h"

namespace ridgeline {

/// The kernels that have counters, or a fault that matters to the step.
void write_kernels(Screen& screen, const Report& report, size_t top);
void write_logs(Screen& screen, const std::vector<GpuLog>& logs);

}  // namespace ridgeline
