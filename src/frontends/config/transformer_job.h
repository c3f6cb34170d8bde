#pragma once

#include "job/job.h"
#include "job/transformer/transformer.h"
#include "machine/cost/engines.h"

namespace ridgeline {

/// One GPU's share of an engine's served pass, or training microbatch, through the whole model. The
/// ops are those of the blocks, each block's forward and then backward, and stand for all of their
/// kind.
Job job_of(const std::vector<Block>& blocks, const TransformerStep& step, const Platform& platform);

/// One GPU's share of a pass with no gradients in plain PyTorch, on a host of usual speed.
Job eager_job_of(const Transformer& model, const TransformerStep& step, const Platform& platform,
                 bool uses_graphs = false);

}  // namespace ridgeline
