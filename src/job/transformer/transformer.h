#pragma once

#include <array>
#include <cmath>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "job/ops/served_batch.h"
#include "job/ops/work.h"
#include "ridgeline/results/memory.h"

namespace ridgeline {

/// How a matrix is stored.
struct WeightFormat {
  Dtype dtype = Dtype::kUnknown;  // if it is not quantised
  double bytes = 0;               // for each weight, with its share of the scales
  bool narrows_inputs = false;    // so that the arithmetic is narrow too

  explicit operator bool() const { return dtype != Dtype::kUnknown; }
  bool operator==(const WeightFormat&) const = default;
};
/// From a name such as "fp8", "NVFP4" or "W4A16_AWQ". Nothing if it is not a narrow type's.
WeightFormat format_named(std::string_view name);

/// The matrices of a layer that a checkpoint may store each in its own way.
enum class Matrix : uint8_t { kMixerInput, kMixerOutput, kUp, kDown, kSharedExperts, kExperts };

struct LayerFormats {
  std::array<WeightFormat, 6> formats;

  WeightFormat& operator[](Matrix matrix) { return formats[static_cast<size_t>(matrix)]; }
  const WeightFormat& operator[](Matrix matrix) const {
    return formats[static_cast<size_t>(matrix)];
  }
  bool operator==(const LayerFormats&) const = default;
};

/// Embeddings and routers are never quantised.
struct Quantisation {
  WeightFormat main;  // of the most weights, and so what the checkpoint is called
  std::vector<LayerFormats> layers{{}};  // which repeat, if there are more layers
  WeightFormat head;
  bool has_fp8_cache = false;

  const LayerFormats& layer(size_t number) const { return layers[number % layers.size()]; }
};

/// What a config says that changes the answer and is not modelled, or what it fails to say.
struct ConfigGap {
  /// What must be given in its place.
  enum class Remedy : uint8_t { kKey, kWeightType, kParameters, kParametersAndCache };
  std::string what;
  std::string key;
  Remedy remedy = Remedy::kKey;
};

struct Transformer {
  /// A compressed layer has a window, and beyond it one cached vector for several tokens.
  enum class Mixer : uint8_t { kAbsent, kAttention, kWindow, kRecurrence, kCompressed };
  enum class Feed : uint8_t { kAbsent, kDense, kExperts };
  /// A size of 0 is the model's.
  struct Layer {
    Mixer mixer = Mixer::kAttention;
    Feed feed = Feed::kDense;
    double heads = 0;
    double kv_heads = 0;
    double head_size = 0;
    double ffn = 0;
    double compression = 0;      // tokens for each cached vector; 0 if it has only its window
    bool is_sparse = false;      // it reads only the keys that an indexer picked
    bool has_indexer = false;    // a sparse layer with none uses an earlier layer's picks
    bool borrows_cache = false;  // from an earlier layer
    bool ties_values = false;    // one projection gives the keys and the values
    bool operator==(const Layer&) const = default;
  };
  /// Attention that caches one short vector for all heads, as DeepSeek's does.
  struct Latent {
    double query_rank = 0;
    double kv_rank = 0;  // 0 if the model has none
    double rope_size = 0;
    double output_rank = 0;  // of a compressed layer's groups of heads, together
    double output_groups = 1;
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
  double value_size = 0;  // of a head, if it is not the keys'
  double ffn = 0;
  double vocabulary = 0;
  double experts = 1;
  double active_experts = 1;
  double expert_ffn = 0;
  double expert_hidden = 0;    // if tokens are projected to a width of their own for the experts
  double shared_ffn = 0;       // of the experts that every token takes, together
  double layer_embedding = 0;  // the width of each layer's own embedding of the token
  bool is_gated = false;       // and so also has RMS norms and rotary positions, as Llama has
  bool is_causal = true;
  bool spells_out_gelu = false;  // in eight ops, as GPT-2 does
  bool gates_attention = false;
  bool norms_heads = false;  // the queries and the keys
  bool ties_embeddings = true;
  double window = 0;
  double positions = 0;  // the longest sequence that it allows; 0 if its config does not say
  double vision_parameters = 0;  // which a server loads, though text does not use them
  double token_cache_bytes = 0;  // in all layers, at 16 bits, if the user gave that
  Latent latent;
  Indexer indexer;
  Recurrence recurrence;
  std::vector<Layer> pattern{{}};  // which repeats, if there are more layers
  Quantisation quantisation;
  /// The folder or the Hub name that an engine would load. Empty if only a config was given.
  std::string checkpoint;
  /// Whoever plans with the model must have these made good, and must show the warnings.
  std::vector<ConfigGap> gaps;
  std::vector<std::string> warnings;

  Layer layer(size_t number) const { return pattern[number % pattern.size()]; }
  bool has(Mixer mixer) const;
  double parameters() const;
  /// Widens or narrows the feed-forward layers to give so many. False if the rest has more.
  bool resize_to(double count);
};

/// Values, as JSON, that take the place of a config's. "null" removes a key.
using ConfigChanges = std::map<std::string, std::string>;

/// From a Hugging Face config.json with the files beside it, a folder that holds one, a model on
/// the Hub, or the name of one in models/. Throws `Error`.
Transformer read_transformer(const std::string& name_or_path, const ConfigChanges& changes = {});
/// Likewise, from the text of a config, and of a file that describes its quantisation. Errors name
/// `source`.
Transformer parse_transformer(std::string_view config, const std::string& source,
                              std::string_view quantisation = "",
                              const ConfigChanges& changes = {});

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
    kCheapOps,     // all but matmuls and attention
    kHalfMatmuls,  // those, and every other matmul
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
/// all_gather of the context's. An all_to_all has as its matmul's batch the copies of each token.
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
