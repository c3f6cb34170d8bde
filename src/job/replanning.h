#pragma once

#include "job/program/program.h"

namespace ridgeline {

// cuDNN builds a plan for each shape that it has not met. For attention, and for convolutions under
// cudnn.benchmark, that takes the host from milliseconds to seconds.

bool is_replanned(const Op& op);

/// Leaves each such op as one that has its plan. Returns the time taken out of the host and the
/// GPU.
double drop_plans(Program& program, std::string_view of_ops);

}  // namespace ridgeline
