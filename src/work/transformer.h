#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "work/served_batch.h"
#include "work/work.h"

namespace ridgeline {

struct Transformer {
  double layers = 0;
  double hidden = 0;
  double heads = 0;
  double kv_heads = 0;
  double head_size = 0;
  double ffn = 0;
  double vocabulary = 0;
  double experts = 1;
  double active_experts = 1;
  bool is_gated = false;  // and so also has RMS norms and rotary positions, as Llama has
  bool is_causal = true;
  bool spells_out_gelu = false;  // in eight ops, as GPT-2 does

  double window = 0;                // of the layers that slide one; every other layer does
  Dtype weights = Dtype::kUnknown;  // if quantised
  Dtype expert_weights = Dtype::kUnknown;
  bool ties_embeddings = true;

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
  enum class Recompute : uint8_t { kNothing, kAttention, kLayers };
  Recompute recompute = Recompute::kNothing;
  bool splits_sequence = false;      // so that norms and residuals are shared out too
  Dtype kv_dtype = Dtype::kUnknown;  // if not the activations'
  double queries = 0;                // of each request, if not what the mode implies
  double cached_tokens = 0;          // of all requests, if not the batch times the length
};

/// What one GPU does for such a batch.
TransformerStep step_for(const ServedBatch& batch, double tensor_ways);

struct NamedWork {
  std::string_view name;
  Work work;
  bool is_recomputed = false;  // a forward op, run again in the backward pass
};

/// One GPU's kernels in one step, in order. A reduction across GPUs reads what it reduces.
std::vector<NamedWork> work_of(const Transformer& model, const TransformerStep& step);

/// What one GPU holds, in bytes, before any pipeline or sharding.
struct TransformerMemory {
  double weights = 0;
  double gradients = 0;
  double optimizer = 0;
  double activations = 0;
  double kv_cache = 0;
};
TransformerMemory memory_of(const Transformer& model, const TransformerStep& step);

}  // namespace ridgeline
