#pragma once

#include <functional>
#include <optional>

#include "job/job.h"
#include "machine/simulator/replay.h"
#include "predict/parallel/layout.h"

namespace ridgeline {

/// What one GPU of a tensor group holds of some of a model, before any sharding.
struct PartSizes {
  double dense_parameters = 0;  // that are trained
  double expert_parameters = 0;
  double dense_bytes = 0;  // of the weights, as they are multiplied
  double expert_bytes = 0;
  double saved_bytes = 0;  // of one microbatch, until its backward pass
  double cache_bytes = 0;
};

/// What some of a model takes for one microbatch.
struct PartTimes {
  double forward_ns = 0;
  double backward_ns = 0;
  double exchange_ns = 0;  // in the collectives that its kernels wait for
  double host_ns = 0;

  double compute_ns() const { return forward_ns + backward_ns; }
};

/// Bytes for each parameter that is trained.
struct StateBytes {
  double working = 0;  // a weight or its gradient, in the passes
  double kept_gradient = 0;
  double sent_gradient = 0;
  double master = 0;  // an fp32 copy of a narrower weight
  double moments = 0;
  double update = 0;  // held only while the optimiser runs, when the activations have gone
};

/// One microbatch through a whole model: all that a pipeline or a sharding needs to know of it,
/// whether that comes from a config, a trace or a script.
struct Microbatch {
  double layers = 1;
  PartSizes embedding;  // empty if the head's weights are tied to it
  PartSizes layer;      // on average
  PartSizes head;
  StateBytes state;
  bool has_frozen_weights = false;
  // Shards that lie in the host's memory, and cross PCIe for each microbatch.
  bool offloads_gradients = false;
  bool offloads_weights = false;
  double transient_bytes = 0;  // of activations, which a stage holds for one layer at a time
  double other_bytes = 0;
  double boundary_bytes = 0;  // that one stage sends to the next
  double head_in_layers = 0;  // how many layers take as long

  PartTimes layer_time;
  PartTimes head_time;
  /// The optimiser's time for so many parameters.
  std::function<double(double)> update_ns = [](double) { return 0.0; };

  /// Adds up the passes of a replay. What is not in a layer counts as the head's.
  void time_parts(const Replay& replay, const std::function<bool(const Op&)>& is_in_layer);
};

/// The sizes of a model whose layers share its memory evenly. It trains if it has gradients.
Microbatch even_microbatch(double layers, const MemoryUse& memory, double gradient_bytes);
/// A job's step, in which no gradients may be reduced. A language model's ends are set apart.
Microbatch microbatch_of(const Job& job, double layers, const MemoryUse& memory,
                         double gradient_bytes);

/// One microbatch's power, with only the energy beyond an idle GPU's. Throws `MissedCap`.
std::optional<Power> active_power(const Replay& replay, const Machine& machine);
/// The mean GPU's power in a step of such microbatches.
std::optional<Power> power_over(std::optional<Power> active, const Layout& layout, double step_ms,
                                const Machine& machine);

// What a program's shapes show of its model.

bool is_forward_linear(const Op& op);
bool attends(const Op& op);
/// A transformer's blocks, or any other model's layers with weights. 0 with no shapes.
double count_layers(const Program& program);
/// What passes from layer to layer: the commonest input of a linear layer or a convolution.
std::optional<Operand> residual_of(const Program& program);

}  // namespace ridgeline
