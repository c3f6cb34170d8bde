#pragma once

#include <array>
#include <map>

#include "predict/parallel/schedule.h"
#include "search/plan/request.h"

namespace ridgeline {

/// The parameters that DeepSpeed is told to gather, reduce or update at once.
inline constexpr double kDeepspeedBucket = 2e8;

/// A layout, and the microbatch that goes through it.
struct TrainingLayout : Layout {
  double microbatch = 1;  // samples
  Recomputation recompute = Recomputation::kNothing;
  double recomputed_share = 1;  // of the layers, if whole ones are recomputed

  /// Sets the microbatch, and how many of them make up a replica's share of the batch.
  void cut_batch(double batch, double samples);
};

/// That are on one host. A rack of linked GPUs is still many hosts.
double gpus_of_host(const Cluster& cluster, double gpus);

/// A config's training step in any layout. Each kind of microbatch is replayed once, as a job.
class TrainingSteps {
 public:
  TrainingSteps(const TrainingRequest& request, const Platform& platform);

  /// Of the fullest GPU.
  MemoryUse memory(const TrainingLayout& layout);

  /// Of what is offloaded, on one host.
  double host_bytes(const TrainingLayout& layout);
  double last_stage_layers(const TrainingLayout& layout);

  struct Step : ParallelStep {
    std::optional<Power> power;  // of one GPU
  };
  /// Throws `Error` if no clock keeps to the power limit.
  Step step(const TrainingLayout& layout);

  /// For one microbatch through the whole model.
  double host_ns(const TrainingLayout& layout);
  /// Of the model's own matmuls for one sample, in both passes.
  double sample_flop() const;

 private:
  struct Cached : Microbatch {
    bool is_timed = false;
    std::optional<Power> power;  // with the energy beyond an idle GPU's
  };

  TransformerStep step_of(const TrainingLayout& layout) const;
  Cached& sized(const TrainingLayout& layout);
  Cached& timed(const TrainingLayout& layout);
  /// Either of those, with the layout's share of its layers recomputed.
  Cached blended(const TrainingLayout& layout,
                 Cached& (TrainingSteps::*whole)(const TrainingLayout&));

  const TrainingRequest& request_;
  const Platform& platform_;
  std::map<std::array<double, 5>, Cached> microbatches_;
};

}  // namespace ridgeline
