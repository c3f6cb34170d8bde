#pragma once

#include <map>

#include "ridgeline/results/memory.h"
#include "search/plan/request.h"
#include "search/plan/server.h"

namespace ridgeline {

/// How one server lies on its GPUs. Experts that are shared among more GPUs than the tensor group
/// has leave several copies of the attention, each with its own requests.
struct ServingLayout {
  double tensor = 1;
  double pipeline = 1;
  double expert = 1;

  double attention_copies() const { return std::max(1.0, expert / tensor); }
  /// That are under way at once: a pipeline has one in each stage.
  double batches() const { return attention_copies() * pipeline; }
  double gpus() const { return tensor * batches(); }
};

/// One server of a model: its memory, and the time of its passes.
class Replica {
 public:
  Replica(const ServingRequest& request, const Platform& platform, const Precision& precision,
          ServingLayout layout);

  Dtype kv_dtype() const { return kv_dtype_; }
  /// Of one GPU, with so many requests on the replica.
  MemoryUse memory(double requests) const;
  /// That the cache has pages for. Under 1, the model does not fit.
  double cache_requests() const { return cache_requests_; }
  /// That it runs at once, at most.
  double most_requests() const;
  double idle_w() const;
  /// To send a prompt's cache to another replica.
  double transfer_ms() const;

  /// Its batches share the load evenly.
  Served serve(Load load);
  double max_rate_per_s(const Load& load);

  TransformerStep step_of(double decoding, double prompt_tokens) const;

 private:
  Scheduler scheduler(const Load& load) const;
  double cache_bytes(double tokens) const;
  PassCost replay(const Transformer& model, const TransformerStep& step) const;
  PassCost pass_at(double decoding, double prompt_tokens);
  /// Interpolates among passes that have been replayed.
  PassCost pass(double decoding, double prompt_tokens);

  const ServingRequest& request_;
  const Platform& platform_;
  Transformer model_;
  std::optional<Transformer> drafter_;
  Dtype dtype_;
  Dtype kv_dtype_;
  ServingLayout layout_;
  MemoryUse fixed_;
  double request_bytes_ = 0;
  double cache_requests_ = 0;
  std::map<std::pair<double, double>, PassCost> replayed_;
};

}  // namespace ridgeline
