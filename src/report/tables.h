#pragma once

#include <optional>
#include <vector>

#include "frontends/trace/workload.h"
#include "ridgeline/gpu.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

// GPU time over the whole file, largest first.

/// A row for each op and set of shapes, placed on the roofline. What no op launched has rows too.
std::vector<OpRow> time_by_op(const Workload& workload, const std::optional<Gpu>& gpu,
                              bool is_of_steps = false);
std::vector<KernelRow> time_by_kernel(const Workload& workload);
std::vector<Row> time_by_class(const Workload& workload);
/// An annotation is charged with all that any thread launched while it was open.
std::vector<Row> time_by_annotation(const Workload& workload);

}  // namespace ridgeline
