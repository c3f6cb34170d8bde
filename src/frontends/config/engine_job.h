#pragma once

#include "job/job.h"
#include "job/transformer/transformer.h"
#include "machine/cost/engines.h"
#include "machine/hardware/cluster.h"

namespace ridgeline {

/// An engine, on some kind of GPU in some cluster.
struct Platform {
  Machine machine;
  Cluster cluster;
  Engine engine = Engine::kVllm;
  EngineCosts costs;
  // What a recording of the user's own job has shown.
  double kernel_scale = 1;
  double host_scale = 1;
  double min_pass_ns = 0;  // of a server that its host holds back

  EngineKernels kernels() const { return {engine, costs, machine}; }
};

/// One GPU's share of a served pass, or of a training microbatch, through the whole model. The ops
/// are those of the blocks, each block's forward and then backward, and stand for all of their
/// kind.
Job job_of(const std::vector<Block>& blocks, const TransformerStep& step, const Platform& platform);

}  // namespace ridgeline
