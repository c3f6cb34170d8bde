#pragma once

#include "workload/transformer.h"
#include "workload/workload.h"

// Kernels inside graphs have no op, and so no shapes, unless their capture was recorded
// (captured.h). These give them a call of their own, where they can.
namespace ridgeline {

/// From an eager pass in the same trace, such as the warm-up: a kernel with the same name and grid,
/// after the same kernel, if only one op launches it so.
void borrow_shapes(Workload& workload);

/// From a description of the model, for the served steps. False if its layers do not match their
/// kernels.
bool derive_shapes(Workload& workload, const Transformer& model);

/// What one GPU does for such a batch.
TransformerStep step_for(const ServedBatch& batch, const Workload& workload);

}  // namespace ridgeline
