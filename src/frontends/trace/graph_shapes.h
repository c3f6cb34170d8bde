#pragma once

#include "frontends/trace/workload.h"
#include "job/transformer/transformer.h"

// Kernels inside graphs have no op, and so no shapes, unless their capture was recorded
// (captured.h). These give them a call of their own, where they can.
namespace ridgeline {

/// From an eager pass in the same trace, such as the warm-up: a kernel with the same name and grid,
/// after the same kernel, if only one op launches it so.
void borrow_shapes(Workload& workload);

/// From a description of the model, for the served steps. False if its layers do not match their
/// kernels.
bool derive_shapes(Workload& workload, const Transformer& model);

/// Among how many GPUs a served model is split.
double tensor_ways_of(const Workload& workload);

}  // namespace ridgeline
