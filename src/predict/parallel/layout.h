#pragma once

#include <string>

#include "machine/cost/collective.h"

namespace ridgeline {

/// How a model lies on its GPUs. From neighbours outwards they split tensors, the context, the data
/// and the layers. Experts are shared among the GPUs of a stage.
struct Layout {
  double gpus = 1;
  double tensor = 1;
  double context = 1;
  double expert = 1;
  double pipeline = 1;
  double chunks = 1;      // of the model in each stage, with an interleaved schedule
  double zero = 0;        // ZeRO's stage: 1 shards the optimiser, 2 gradients too, and 3 all
  double shard_gpus = 1;  // in a group that holds one whole copy of what is sharded
  double microbatches = 1;

  double replicas() const { return gpus / tensor / context / pipeline; }
  /// The GPUs that hold the same dense weights.
  double peers() const { return replicas() * context; }
  /// ZeRO-3 over all the peers, as FSDP does by default.
  void shard_fully();

  Group tensor_group(const Cluster& cluster) const { return group_on(cluster, tensor); }
  Group data_group(const Cluster& cluster) const { return group_on(cluster, peers(), tensor); }
  Group pipeline_group(const Cluster& cluster) const {
    return group_on(cluster, pipeline, gpus / pipeline);
  }
  /// "tensor 8 within a node, data 4 across 4 nodes"
  std::string describe(const Cluster& cluster) const;
};

/// Data parallelism takes the GPUs that the other two leave. Throws `Error` if they do not divide.
Layout layout_of(double gpus, double tensor, double pipeline);

}  // namespace ridgeline
