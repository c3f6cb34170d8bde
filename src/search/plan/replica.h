#pragma once

#include <map>

#include "predict/parallel/layout.h"
#include "ridgeline/results/memory.h"
#include "search/plan/request.h"
#include "search/plan/server.h"

namespace ridgeline {

/// One server of a model: its memory, and the time of its passes. Experts that are shared among
/// more GPUs than the tensor group has leave several replicas of the attention, each with its own
/// requests.
class Replica {
 public:
  Replica(const ServingRequest& request, const Platform& platform, const Precision& precision,
          const Layout& layout);

  Dtype kv_dtype() const { return kv_dtype_; }
  /// Of one GPU, with so many requests on the replica.
  MemoryUse memory(double requests) const;
  /// With the longest request alone, without room for which no engine starts.
  MemoryUse least_memory() const;
  /// That the cache has pages for. Under 1, the model does not fit.
  double cache_requests() const { return cache_requests_; }
  /// That it runs at once, at most.
  double max_requests() const;
  double idle_w() const;
  /// To send a prompt's cache to another replica.
  double transfer_ms() const;

  /// Its batches share the load evenly.
  ServingStats serve(Load load);
  double max_rate_per_s(const Load& load);

  TransformerStep step_of(double decoding, double prompt_tokens) const;
  /// The layout's microbatches, each of which is such a pass. Throws `MissedCap`.
  PassCost pass_at(double decoding, double prompt_tokens);

 private:
  /// That are under way at once: a pipeline has one in each stage.
  double batches() const { return layout_.replicas() * layout_.pipeline; }
  /// The fullest stage's share of the model's memory, and the drafter's.
  MemoryUse held(const TransformerStep& step) const;
  Scheduler scheduler(const Load& load) const;
  double cache_bytes(double tokens) const;
  PassCost replay(const Transformer& model, const TransformerStep& step) const;
  /// Interpolates among passes that have been replayed.
  PassCost pass(double decoding, double prompt_tokens);

  const ServingRequest& request_;
  const Platform& platform_;
  Transformer model_;
  std::optional<Transformer> drafter_;
  Dtype dtype_;
  Dtype kv_dtype_;
  Layout layout_;
  MemoryUse fixed_;
  double request_bytes_ = 0;
  double cache_requests_ = 0;
  std::map<std::pair<double, double>, PassCost> replayed_;
};

}  // namespace ridgeline
