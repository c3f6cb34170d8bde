#pragma once

#include <array>
#include <map>

#include "ridgeline/results/plan.h"
#include "search/plan/request.h"

namespace ridgeline {

/// How a training step lies on its GPUs. From neighbours outwards they split tensors, the context,
/// the data and the layers. Experts are shared among the GPUs of a stage.
struct TrainingLayout {
  double gpus = 1;
  double tensor = 1;
  double context = 1;
  double expert = 1;
  double pipeline = 1;
  double chunks = 1;
  double zero = 0;
  double shard_gpus = 1;
  double microbatch = 1;
  Recomputation recompute = Recomputation::kNothing;
  double recomputed_share = 1;  // of the layers, if whole ones are recomputed

  double replicas() const { return gpus / tensor / context / pipeline; }
  /// The GPUs that hold the same dense weights.
  double peers() const { return replicas() * context; }
};

/// Works out a step from its microbatch. Each kind of microbatch is replayed once, as a job, and
/// then fitted into any pipeline and any sharding.
class TrainingSteps {
 public:
  TrainingSteps(const TrainingRequest& request, const Platform& platform);

  double microbatches(const TrainingLayout& layout) const;
  /// Of the fullest GPU.
  MemoryUse memory(const TrainingLayout& layout);

  struct Step {
    TrainingTime time;
    double active_j = 0;  // of one GPU, beyond its idle power

    double total_ms() const {
      return time.compute_ms + time.communication_ms + time.bubble_ms + time.host_ms;
    }
  };
  Step step(const TrainingLayout& layout);

  /// For one microbatch through the whole model.
  double host_ns(const TrainingLayout& layout);
  /// Of the model's own products for one sample, in both passes.
  double sample_flop() const;

  /// What some of the model takes for one microbatch.
  struct Part {
    double forward_ns = 0;
    double backward_ns = 0;
    double exchange_ns = 0;
    double host_ns = 0;

    double compute_ns() const { return forward_ns + backward_ns; }
  };

 private:
  /// What one GPU holds of a layer, on average, or of an end of the model.
  struct ShardSizes {
    double dense_parameters = 0;  // that are trained
    double expert_parameters = 0;
    double dense_bytes = 0;  // of the weights, as they are multiplied
    double expert_bytes = 0;
    double saved_bytes = 0;
  };
  struct Microbatch {
    ShardSizes embedding;
    ShardSizes layer;
    ShardSizes head;
    double recomputed_bytes = 0;  // that a layer adds while its backward pass runs
    double head_in_layers = 0;    // by their arithmetic
    // Once it has been replayed.
    std::optional<Part> layer_time;
    Part head_time;
    double active_j = 0;
  };
  class Stage;

  TransformerStep step_of(const TrainingLayout& layout) const;
  Microbatch& sized(const TrainingLayout& layout);
  Microbatch& timed(const TrainingLayout& layout);
  /// Either of those, with the layout's share of its layers recomputed.
  Microbatch blended(const TrainingLayout& layout,
                     Microbatch& (TrainingSteps::*whole)(const TrainingLayout&));

  const TrainingRequest& request_;
  const Platform& platform_;
  EngineKernels kernels_;
  std::map<std::array<double, 5>, Microbatch> microbatches_;
};

}  // namespace ridgeline
