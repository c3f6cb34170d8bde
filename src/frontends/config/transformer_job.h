#pragma once

#include "job/job.h"
#include "job/transformer/transformer.h"

namespace ridgeline {

/// One GPU's share of a transformer's step, on a host of usual speed.
Job job_of(const Transformer& model, const TransformerStep& step, const Machine& machine,
           bool uses_graphs = false);

}  // namespace ridgeline
