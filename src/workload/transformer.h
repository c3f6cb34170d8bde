#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "workload/work.h"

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

  double parameters() const;
};

/// From a Hugging Face config.json. Throws `Error`.
Transformer read_transformer(const std::string& path);

struct TransformerStep {
  enum class Mode : uint8_t { kTrain, kForward, kPrefill, kDecode };
  Mode mode = Mode::kTrain;
  double batch = 1;
  double length = 1;  // of the sequence or, in decoding, of its cache
  Dtype dtype = Dtype::kBf16;
  bool fuses_attention = true;
  bool is_eager = true;  // op by op, as Transformers runs it, rather than fused and captured
};

struct NamedWork {
  std::string_view name;
  Work work;
  bool is_update = false;
};

/// The kernels of one step, in order.
std::vector<NamedWork> work_of(const Transformer& model, const TransformerStep& step);

/// Weights, with their gradients, Adam's state and the saved activations, or with the cache.
double memory_needed_bytes(const Transformer& model, const TransformerStep& step);

}  // namespace ridgeline
