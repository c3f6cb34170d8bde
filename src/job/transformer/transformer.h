#pragma once

#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include "job/ops/served_batch.h"
#include "job/ops/work.h"
#include "ridgeline/results/memory.h"

namespace ridgeline {

/// How a model's matrices are stored. Embeddings, the head and routers are never quantised.
struct Quantisation {
  Dtype weights = Dtype::kUnknown;  // unknown: as the step's type
  Dtype expert_weights = Dtype::kUnknown;
  bool narrows_inputs = false;  // so that the arithmetic is narrow too

  bool operator==(const Quantisation&) const = default;
};

struct Transformer {
  enum class Mixer : uint8_t { kAbsent, kAttention, kWindow, kRecurrence };
  enum class Feed : uint8_t { kAbsent, kDense, kExperts };
  struct Layer {
    Mixer mixer = Mixer::kAttention;
    Feed feed = Feed::kDense;
    bool operator==(const Layer&) const = default;
  };
  /// Attention that caches one short vector for all heads, as DeepSeek's does.
  struct Latent {
    double query_rank = 0;
    double kv_rank = 0;  // 0 if the model has none
    double rope_size = 0;
    double value_size = 0;
  };
  /// A small attention that picks the keys which the real one reads.
  struct Indexer {
    double heads = 0;
    double head_size = 0;
    double keys = 0;  // 0 if the model has none
  };
  /// Linear attention, or Mamba: a state of fixed size takes the place of the cache.
  struct Recurrence {
    double inputs = 0;  // that are projected from a token
    double width = 0;
    double state = 0;  // elements, for one request in one layer
  };

  double layers = 0;
  double hidden = 0;
  double heads = 0;
  double kv_heads = 0;
  double head_size = 0;
  double ffn = 0;
  double vocabulary = 0;
  double experts = 1;
  double active_experts = 1;
  double expert_ffn = 0;
  double shared_ffn = 0;  // of the experts that every token takes, together
  bool is_gated = false;  // and so also has RMS norms and rotary positions, as Llama has
  bool is_causal = true;
  bool spells_out_gelu = false;  // in eight ops, as GPT-2 does
  bool gates_attention = false;
  bool norms_heads = false;  // the queries and the keys
  bool ties_embeddings = true;
  double window = 0;
  double positions = 0;  // the longest sequence that it allows; 0 if its config does not say
  Latent latent;
  Indexer indexer;
  Recurrence recurrence;
  std::vector<Layer> pattern{{}};  // which repeats, if there are more layers
  Quantisation quantisation;
  /// What its config says that is not modelled. Whoever shows a result must show these.
  std::vector<std::string> warnings;

  Layer layer(size_t number) const { return pattern[number % pattern.size()]; }
  double parameters() const;
};

/// From a Hugging Face config.json, a folder that holds one, or the name of a model in models/.
/// Throws `Error`.
Transformer read_transformer(const std::string& name_or_path);
/// Likewise, from the text of a config. Errors name `source`.
Transformer parse_transformer(std::string_view config, const std::string& source);

struct TransformerStep {
  enum class Mode : uint8_t { kTrain, kForward, kPrefill, kDecode };
  Mode mode = Mode::kTrain;
  double batch = 1;
  double length = 1;  // of the sequence or, in decoding, of its cache
  Dtype dtype = Dtype::kBf16;
  bool fuses_attention = true;
  bool is_fused =
      false;  // as a server or Megatron runs it, rather than op by op as Transformers does
  double tensor_ways = 1;
  enum class Recompute : uint8_t {
    kNothing,
    kAttention,  // its scores, if it is not fused
    kLayers,
    kCheapOps,      // all but products and attention
    kHalfProducts,  // those, and every other product
  };
  Recompute recompute = Recompute::kNothing;
  bool splits_sequence = false;      // so that norms and residuals are shared out too
  Dtype kv_dtype = Dtype::kUnknown;  // if not the activations'
  double queries = 0;                // of each request, if not what the mode implies
  double cached_tokens = 0;          // of all requests, if not the batch times the length

  /// Requests that decode in the same pass as the batch's prompts.
  struct PiggybackedDecodes {
    double requests = 0;
    double length = 1;
    double queries = 1;  // more with drafts to verify
  };
  PiggybackedDecodes piggybacked;

  double context_ways = 1;
  /// The experts lie across the GPUs of a tensor group or, if these are more, of several.
  double expert_ways = 1;
  /// The shape of the gamma distribution of the experts' popularity. Smaller is more uneven.
  double routing_evenness = INFINITY;
  double lora_rank = 0;  // if only adapters on the layers' dense matrices are trained
};

/// What one GPU does for such a batch.
TransformerStep step_for(const ServedBatch& batch, double tensor_ways);

struct NamedWork {
  std::string_view name;
  Work work;
  bool is_recomputed = false;  // a forward op, run again in the backward pass
};

/// One GPU's share of the embedding, of one kind of layer, or of the head. A collective reads its
/// whole buffer: an all_reduce is of the tensor group, an all_to_all of the experts', and an
/// all_gather of the context's. An all_to_all has as its product's batch the copies of each token.
struct Block {
  double count = 1;  // of its kind in the model
  std::vector<NamedWork> forward;
  std::vector<NamedWork> backward;

  double parameters = 0;  // with the experts', but not the adapters'
  double expert_parameters = 0;
  double adapter_parameters = 0;
  double weight_bytes = 0;
  double cache_bytes = 0;  // or recurrent state
  double live_bytes = 0;   // of activations, while its backward pass runs
  double saved_bytes = 0;  // until then
};
/// The embedding, each kind of layer once, and the head.
std::vector<Block> blocks_of(const Transformer& model, const TransformerStep& step);

/// One GPU's kernels in a forward pass, in order.
std::vector<NamedWork> work_of(const Transformer& model, const TransformerStep& step);
/// Adam's update of so many parameters, in one kernel.
Work adam_work(double parameters);

/// What one GPU holds for a pass with no gradients, before any pipeline.
MemoryUse memory_of(const Transformer& model, const TransformerStep& step);

/// The sum of a member over all the blocks of a model.
double total_of(const std::vector<Block>& blocks, double Block::*member);

}  // namespace ridgeline
