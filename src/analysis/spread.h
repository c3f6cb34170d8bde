#pragma once

#include "changes/scale_out.h"

namespace ridgeline {

/// Spreads a program over GPUs, with the placement of groups that gives the shortest step, and
/// returns that placement. Its tensors must be split already. Throws `Error`.
Layout spread(Program& program, const Layout& layout, const Machine& machine);

}  // namespace ridgeline
