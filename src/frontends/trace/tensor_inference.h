#pragma once

#include "job/program/program.h"

namespace ridgeline {

/// Gives each operand an id. A trace has the sizes and types of an op's inputs, but not which
/// tensors they are, so this is the one place that guesses. All later passes read the ids.
///
/// Eager code runs much like a stack machine, so a read takes, in this order of preference:
///
///  1. in the backward pass, what the forward op of the same sequence number saved;
///  2. the input of the op before, if both project it or both differentiate one node;
///  3. the latest result of its size that nothing has read;
///  4. a tensor that has been read already: the residual stream for a sum, the input of the same
///     formula for any other op, or a gradient that a sum passed to both its operands.
void infer_tensor_ids(Program& program);

}  // namespace ridgeline
