#pragma once

#include <vector>

#include "job/program/program.h"

namespace ridgeline {

/// For each op, the op of the forward pass that checkpointing runs again as it, or null.
std::vector<const Op*> recomputed_originals(const Program& program);

}  // namespace ridgeline
