#include "job/transformer/blocks.h"

#include <cmath>
#include <span>
#include <utility>

#include "base/lists.h"
#include "base/text.h"

namespace ridgeline {
namespace {

using Mixer = Transformer::Mixer;
using Mode = TransformerStep::Mode;
using Recompute = TransformerStep::Recompute;

Dtype known_or(Dtype dtype, Dtype otherwise) {
  return dtype != Dtype::kUnknown ? dtype : otherwise;
}
Dtype stored_as(Dtype dtype) { return dtype == Dtype::kTf32 ? Dtype::kFp32 : dtype; }

WeightFormat plain(Dtype dtype) { return {dtype, element_bytes(dtype)}; }

double own_or(double size, double otherwise) { return size > 0 ? size : otherwise; }

double queries_in(const TransformerStep& step) {
  return step.queries > 0 ? step.queries : step.mode == Mode::kDecode ? 1 : step.length;
}

/// What the busiest of the GPUs that share out the experts has to do.
struct ExpertLoad {
  double rows = 0;
  double reached = 0;
};
ExpertLoad expert_load(const Transformer& model, double tokens, const TransformerStep& step) {
  const double experts = model.experts;
  const double rows = tokens * model.active_experts;
  const double evenness = step.routing_evenness;
  const double hit = std::isinf(evenness)
                         ? experts_reached(experts, rows) / experts
                         : std::max(model.active_experts / experts,
                                    1 - std::pow(1 + rows / experts / evenness, -evenness));
  const double own = experts / step.expert_ways;
  // The largest of n normal draws lies about this many deviations above their mean.
  const double worst = std::sqrt(1.3 * std::log(step.expert_ways));
  const double spread = std::sqrt((1 / evenness + experts / rows) / own);
  return {
      std::min(rows, rows / step.expert_ways * (1 + worst * spread)),
      std::clamp(own * hit + worst * std::sqrt(own * hit * (1 - hit)), std::min(1.0, own), own)};
}

void add_backward(NamedWork forward, bool is_frozen, std::vector<NamedWork>& works) {
  Work& work = forward.work;
  work.is_backward = true;
  if (work.op_class == OpClass::kGemm) {
    const Work given = work;
    const Matmul& p = given.matmul;
    const auto gradient = [&](size_t of, Matmul matmul) {
      work.reads = {given.writes[0], given.reads[1 - of]};
      work.writes = {given.reads[of]};
      work.matmul = matmul;
      works.push_back(forward);
    };
    gradient(0, {p.batch, p.m, p.k, p.n});
    if (!is_frozen || !given.reads[1].is_weight) gradient(1, {p.batch, p.n, p.k, p.m});
    return;
  }
  if (forward.name == "add") return;
  if (work.op_class == OpClass::kAttention) work.flop *= 2.5;
  append(work.reads, work.writes);
  works.push_back(std::move(forward));
}

bool is_recomputed(const NamedWork& named, Recompute recompute) {
  const OpClass op_class = named.work.op_class;
  const bool is_cheap = !is_matrix_class(op_class) && op_class != OpClass::kCommunication;
  switch (recompute) {
    case Recompute::kNothing: return false;
    case Recompute::kAttention: return is_one_of(named.name, {"bmm", "mask", "softmax"});
    case Recompute::kCheapOps: return is_cheap;
    case Recompute::kHalfMatmuls: return is_cheap || is_one_of(named.name, {"output", "down"});
    default: return true;
  }
}

class Builder {
 public:
  Builder(const Transformer& model, const TransformerStep& step)
      : model_(model),
        step_(step),
        tokens_(tokens_in(step)),
        ways_(step.tensor_ways),
        residual_(tokens_ * model.hidden / (step.splits_sequence ? ways_ : 1)),
        dtype_(activation_type(step)) {}

  Block embedding() && {
    stream("embedding", tokens_ * model_.hidden, 1, OpClass::kEmbedding);
    if (!model_.ties_embeddings) hold(model_.vocabulary * model_.hidden / ways_, plain(dtype_));
    hold(model_.vocabulary * model_.layers * model_.layer_embedding / ways_, plain(dtype_));
    if (step_.mode >= Mode::kPrefill)
      block_.weight_bytes += model_.vision_parameters / ways_ * element_bytes(dtype_);
    return finish(Recompute::kNothing);
  }

  Block layer(size_t number) && {
    kind_ = model_.layer(number);
    formats_ = model_.quantisation.layer(number);
    if (kind_.mixer != Mixer::kAbsent) {
      norm();
      mix();
      reduce();
    }
    if (kind_.feed != Transformer::Feed::kAbsent) norm();
    if (kind_.feed == Transformer::Feed::kExperts) experts();
    if (kind_.feed == Transformer::Feed::kDense) {
      feed_forward(own_or(kind_.ffn, model_.ffn), Matrix::kUp, Matrix::kDown);
      reduce();
    }
    if (model_.layer_embedding > 0) {
      linear("layer's input", 2 * model_.layer_embedding, model_.hidden, Matrix::kUp);
      linear("layer's input", model_.hidden, model_.layer_embedding, Matrix::kDown);
    }
    if (model_.token_cache_bytes > 0) hold_given_cache();
    return finish(step_.recompute);
  }

  Block head() && {
    const WeightFormat format = model_.quantisation.head ? model_.quantisation.head : plain(dtype_);
    norm();
    hold(model_.vocabulary * model_.hidden / ways_, format);
    if (step_.mode != Mode::kForward) {
      const double rows = step_.mode == Mode::kTrain ? tokens_
                                                     : step_.batch + step_.piggybacked.requests *
                                                                         step_.piggybacked.queries;
      const double words = 64 * std::ceil(model_.vocabulary / ways_ / 64);
      matmul("head", rows, words, model_.hidden, format.dtype);
      stream("loss", rows * words, 1, OpClass::kSoftmax);
    }
    return finish(Recompute::kNothing);
  }

 private:
  Block finish(Recompute recompute) {
    if (step_.mode != Mode::kTrain) return std::move(block_);
    for (const NamedWork& again : block_.forward) {
      if (is_recomputed(again, recompute))
        block_.backward.push_back({again.name, again.work, true});
    }
    for (size_t op = block_.forward.size(); op-- > 0;) {
      const NamedWork& named = block_.forward[op];
      add_backward(named, step_.lora_rank > 0 && named.name != "adapter", block_.backward);
    }
    const double saved = recompute == Recompute::kLayers        ? residual_
                         : recompute == Recompute::kCheapOps    ? costly_
                         : recompute == Recompute::kHalfMatmuls ? residual_ + 0.6 * costly_
                         : recompute == Recompute::kAttention   ? needed_
                                                                : needed_ + scores_;
    block_.saved_bytes = saved * element_bytes(dtype_);
    block_.live_bytes = (needed_ + scores_) * element_bytes(dtype_);
    return std::move(block_);
  }

  Operand tensor(double elements) const { return {elements, stored_as(dtype_)}; }

  void add(std::string_view name, Work work) { block_.forward.push_back({name, std::move(work)}); }

  /// What a quantised checkpoint leaves out stays wide. Otherwise the step's type decides.
  WeightFormat format_of(Matrix matrix) const {
    if (formats_[matrix]) return formats_[matrix];
    return plain(model_.quantisation.main ? dtype_ : step_.dtype);
  }

  void hold(double parameters, WeightFormat format) {
    block_.parameters += parameters;
    block_.weight_bytes += parameters * format.bytes;
  }

  void stream(std::string_view name, double elements, size_t inputs,
              OpClass op_class = OpClass::kElementwise, int times = 1) {
    for (int time = 0; time < times; ++time)
      add(name,
          {op_class, dtype_, elements, std::vector(inputs, tensor(elements)), {tensor(elements)}});
  }

  void matmul(std::string_view name, double rows, double outputs, double inputs, Dtype weights,
              double copies = 1) {
    const Matmul shape{copies, std::ceil(rows / copies), outputs, inputs};
    const Dtype arithmetic = weights == step_.dtype || weights == Dtype::kFp8 ? weights : dtype_;
    Work work{OpClass::kGemm,
              arithmetic,
              shape.flop(),
              {tensor(rows * inputs), {copies * inputs * outputs, stored_as(weights), true}},
              {tensor(rows * outputs)},
              shape};
    work.is_tuned = element_bytes(dtype_) <= 2;
    add(name, std::move(work));
  }

  void linear(std::string_view name, double outputs, double inputs,
              Matrix matrix = Matrix::kMixerInput) {
    matmul(name, tokens_, outputs, inputs, format_of(matrix).dtype);
    hold(outputs * inputs, format_of(matrix));
    if (step_.lora_rank == 0) return;
    matmul("adapter", tokens_, step_.lora_rank, inputs, dtype_);
    matmul("adapter", tokens_, outputs, step_.lora_rank, dtype_);
    stream("add", tokens_ * outputs, 2);
    block_.adapter_parameters += step_.lora_rank * (inputs + outputs);
  }

  /// For the backward pass: something that a matmul or attention made, or that is quick to make.
  void keep_costly(double elements) {
    needed_ += elements;
    costly_ += elements;
  }
  /// A narrow matmul keeps its input narrow.
  void keep_cheap(double elements) {
    needed_ += elements * std::max(1.0, element_bytes(step_.dtype)) / element_bytes(dtype_);
  }

  void exchange(std::string_view name, double elements, double copies = 1) {
    add(name, {OpClass::kCommunication, dtype_, 0, {tensor(elements)}, {}, {copies}});
  }
  void reduce() {
    if (ways_ > 1) exchange("all_reduce", tokens_ * model_.hidden);
  }

  void norm() {
    const bool adds_apart = !step_.is_fused || step_.mode == Mode::kTrain;
    if (adds_apart) stream(step_.is_fused ? "dropout and add" : "add", residual_, 2);
    stream("norm", residual_, adds_apart ? 1 : 2, OpClass::kNorm);
    if (!step_.is_fused && model_.is_gated)
      stream("norm's parts", residual_, 2, OpClass::kElementwise, 5);
    keep_costly(residual_);
    keep_cheap(residual_);
  }

  /// Requests that are alike in a pass.
  struct Requests {
    double count = 0;
    double queries = 0;
    double length = 0;
    double cached_tokens = 0;  // of them all
    bool decodes = false;
  };
  std::vector<Requests> requests() const {
    std::vector<Requests> all;
    if (step_.batch > 0)
      all.push_back({step_.batch, queries_in(step_), step_.length,
                     step_.cached_tokens > 0 ? step_.cached_tokens : step_.batch * step_.length,
                     step_.mode == Mode::kDecode});
    if (const auto& [count, length, queries] = step_.piggybacked; count > 0)
      all.push_back({count, queries, length, count * length, true});
    return all;
  }

  Operand cached(double elements) const {
    return {elements, known_or(step_.kv_dtype, stored_as(dtype_))};
  }
  void hold_cache(double elements) {
    if (step_.mode >= Mode::kPrefill) block_.cache_bytes += cached(elements).bytes();
  }

  /// It is split among GPUs as the model's heads of keys are.
  void hold_given_cache() {
    const double own_share =
        model_.latent.kv_rank > 0 ? 1 : std::ceil(model_.kv_heads / ways_) / model_.kv_heads;
    block_.cache_bytes = 0;
    for (const Requests& some : requests())
      hold_cache(some.cached_tokens * model_.token_cache_bytes / 2 / model_.layers * own_share);
  }

  void mix() {
    if (kind_.mixer == Mixer::kRecurrence) return recurrence();
    if (kind_.mixer == Mixer::kCompressed) return compressed_attention();
    model_.latent.kv_rank > 0 ? latent_attention() : attention();
  }

  /// The most keys that a query reads.
  double reach() const {
    return kind_.is_sparse                 ? model_.indexer.keys
           : kind_.mixer == Mixer::kWindow ? model_.window
                                           : INFINITY;
  }

  void rotate_and_cache(double rotated_width, double cached_width) {
    if (model_.is_gated)
      stream("rotary", tokens_ * rotated_width / (step_.is_fused ? 1 : 2), 1, OpClass::kElementwise,
             step_.is_fused ? 1 : 10);
    if (step_.mode >= Mode::kPrefill) stream("cache", tokens_ * cached_width, 1, OpClass::kCopy);
    if (step_.context_ways > 1) exchange("all_gather", tokens_ * step_.context_ways * cached_width);
  }

  /// GPUs that split the context do as much as if they split the heads.
  void attend(const Requests& some, double heads, double kv_heads, double head_size,
              double window) {
    const double seen = std::min(1.0, window / some.length);
    const Matmul scores{some.count * heads / step_.context_ways, some.queries, seen * some.length,
                        head_size};
    const Operand rows = tensor(scores.batch * some.queries * head_size);
    const Operand cache =
        cached(seen * some.cached_tokens * kv_heads * head_size / step_.context_ways);
    if (step_.fuses_attention) {
      const double visible = model_.is_causal && some.queries > 1 && seen == 1 ? 0.5 : 1;
      Work work{OpClass::kAttention,  dtype_, 2 * scores.flop() * visible,
                {rows, cache, cache}, {rows}, scores};
      work.is_tuned = step_.mode >= Mode::kPrefill && is_half(dtype_);
      return add("attention", std::move(work));
    }
    const Operand matrix = tensor(scores.batch * scores.m * scores.n);
    stream("copy", rows.elements, 1, OpClass::kCopy, step_.is_fused ? 1 : 4);
    add("bmm", {OpClass::kGemm, dtype_, scores.flop(), {rows, cache}, {matrix}, scores});
    stream("mask", matrix.elements, 1, OpClass::kElementwise,
           step_.is_fused     ? 1
           : model_.is_causal ? 3
                              : 2);
    stream("softmax", matrix.elements, 1, OpClass::kSoftmax);
    add("bmm", {OpClass::kGemm,
                dtype_,
                scores.flop(),
                {matrix, cache},
                {rows},
                {scores.batch, scores.m, scores.k, scores.n}});
    scores_ += 2.5 * matrix.elements;
  }

  void attention() {
    const double heads = std::ceil(own_or(kind_.heads, model_.heads) / ways_);
    const double kv_heads = std::ceil(own_or(kind_.kv_heads, model_.kv_heads) / ways_);
    const double key_size = own_or(kind_.head_size, model_.head_size);
    const double value_size = own_or(model_.value_size, key_size);
    const double own_heads = kind_.borrows_cache ? 0 : kv_heads;
    const double rotated = (heads + own_heads) * key_size;
    const double width = heads * value_size;
    const double projected = rotated + (model_.gates_attention ? width : 0) +
                             (kind_.ties_values ? 0 : own_heads * value_size);
    const double cached_width = own_heads * (key_size + value_size);
    linear("qkv", projected, model_.hidden);
    if (model_.norms_heads) stream("norm", tokens_ * rotated / 2, 1, OpClass::kNorm, 2);
    rotate_and_cache(rotated, cached_width);
    if (kind_.has_indexer) pick_keys(cached(1).dtype);
    for (const Requests& some : requests()) {
      attend(some, heads, kv_heads, (key_size + value_size) / 2, reach());
      const double kept = kind_.is_sparse ? 1 : std::min(1.0, reach() / some.length);
      hold_cache(kept * some.cached_tokens * cached_width);
    }
    if (model_.gates_attention) stream("gate", tokens_ * width, 2);
    linear("output", model_.hidden, width, Matrix::kMixerOutput);
    keep_costly(tokens_ * (projected + width));
  }

  /// Every head reads the same cached vectors, sixteen heads to a tile.
  void attend_to_shared(const Requests& some, double heads, double width, double keys,
                        Operand cache) {
    constexpr double kTileRows = 16;
    const Matmul scores{some.count * std::ceil(heads * some.queries / kTileRows), kTileRows, keys,
                        width};
    const Operand rows = tensor(some.count * some.queries * heads * width);
    add("attention",
        {OpClass::kAttention, dtype_, 2 * scores.flop(), {rows, cache}, {rows}, scores});
  }

  void pick_keys(Dtype cache_dtype, double compression = 1) {
    const auto& [heads, size, keys] = model_.indexer;
    linear("index", size + heads, model_.hidden);
    linear("index", heads * size, own_or(model_.latent.query_rank, model_.hidden));
    stream("index", tokens_ * heads * size, 1, OpClass::kElementwise, 3);
    for (const Requests& some : requests()) {
      const Operand cache{some.cached_tokens / compression * size, cache_dtype};
      if (step_.mode >= Mode::kPrefill) block_.cache_bytes += cache.bytes();
      // It scores and does not sum, and does so in fp8: a quarter of attention's arithmetic.
      const double visible = (some.length - some.queries / 2) / compression;
      attend_to_shared(some, heads / step_.context_ways, size, visible / 4, cache);
      stream("top keys", some.count * some.queries * visible / step_.context_ways, 1,
             OpClass::kReduction);
    }
  }

  /// A prompt's keys and values are expanded for each head. In decoding the queries are folded to
  /// the latent's size instead, by the same weights.
  void latent_attention() {
    const double query_rank = model_.latent.query_rank;
    const double kv_rank = model_.latent.kv_rank;
    const double rope_size = model_.latent.rope_size;
    const double value_size = model_.value_size;
    const double heads = std::ceil(model_.heads / ways_);
    const double latent = kv_rank + rope_size;
    const double window = kind_.is_sparse ? model_.indexer.keys : INFINITY;
    const double expanded = heads * (model_.head_size - rope_size + value_size);
    linear("latents", query_rank + latent, model_.hidden);
    stream("norm", tokens_ * (query_rank + kv_rank) / 2, 1, OpClass::kNorm, 2);
    linear("queries", heads * model_.head_size, query_rank > 0 ? query_rank : model_.hidden);
    linear("keys and values", expanded, kv_rank);
    rotate_and_cache((heads + 1) * rope_size, latent);
    if (kind_.has_indexer) pick_keys(Dtype::kFp8);
    for (const Requests& some : requests()) {
      const double keys = std::min(some.length, window);
      some.decodes ? attend_to_shared(some, heads, latent, keys,
                                      cached(keys / some.length * some.cached_tokens * latent))
                   : attend(some, heads, heads, (model_.head_size + value_size) / 2, window);
      stream("copy", some.count * some.queries * expanded / step_.context_ways, 1, OpClass::kCopy,
             2);
      hold_cache(some.cached_tokens * latent);
    }
    if (model_.gates_attention) linear("gate", heads * value_size, model_.hidden);
    linear("output", model_.hidden, heads * value_size, Matrix::kMixerOutput);
    keep_costly(tokens_ *
                (query_rank + latent + expanded + heads * (model_.head_size + value_size)));
  }

  /// All heads share one vector as their key and value. An indexed layer pools overlapping runs of
  /// tokens, and so projects each twice.
  void compressed_attention() {
    const Transformer::Latent& latent = model_.latent;
    const double heads = std::ceil(model_.heads / ways_);
    const double size = model_.head_size;
    const double outputs = latent.output_rank / ways_;
    // An fp8 cache keeps the rotary part in 16 bits.
    const double cached_width = size + (cached(1).bytes() < 2 ? latent.rope_size : 0);
    linear("latents", latent.query_rank + size, model_.hidden);
    linear("queries", heads * size, latent.query_rank);
    if (kind_.compression > 0) {
      const double pooled = kind_.has_indexer ? 4 * (size + model_.indexer.head_size) : 2 * size;
      linear("compressor", pooled, model_.hidden);
      stream("compressor", tokens_ * pooled, 1, OpClass::kReduction);
    }
    rotate_and_cache((heads + 1) * latent.rope_size, size);
    if (kind_.has_indexer) pick_keys(Dtype::kFp8, kind_.compression);
    for (const Requests& some : requests()) {
      const double near = std::min(some.length, model_.window);
      const double far = kind_.compression > 0 ? some.length / kind_.compression : 0;
      const double keys = near + std::min(far, reach());
      const double holders = some.cached_tokens / some.length;
      attend_to_shared(some, heads / step_.context_ways, size, keys,
                       cached(holders * keys * cached_width));
      hold_cache(holders * (near + far) * cached_width);
    }
    linear("output", outputs, model_.heads * size / latent.output_groups, Matrix::kMixerOutput);
    linear("output", model_.hidden, outputs, Matrix::kMixerOutput);
    keep_costly(tokens_ * (latent.query_rank + size + 2 * heads * size + outputs));
  }

  /// A prompt is scanned in chunks, in several kernels, and each chunk leaves a state.
  void recurrence() {
    constexpr double kChunk = 64;
    const double inputs = std::ceil(model_.recurrence.inputs / ways_);
    const double width = std::ceil(model_.recurrence.width / ways_);
    const double state = model_.recurrence.state / ways_;
    linear("qkv", inputs, model_.hidden);
    stream("gates", tokens_, 2, OpClass::kElementwise, 3);  // of decay, and of the update
    stream("convolution", tokens_ * inputs, 1, OpClass::kElementwise, 2);
    for (const Requests& some : requests()) {
      const Operand states{some.count * state, Dtype::kFp32};
      const double tokens = some.count * some.queries / step_.context_ways;
      some.decodes ? add("scan", {OpClass::kElementwise, dtype_, 0, {states}, {states}})
                   : stream("scan", tokens * (width + state / kChunk), 2, OpClass::kReduction, 5);
      if (step_.mode >= Mode::kPrefill) block_.cache_bytes += states.bytes();
    }
    stream("norm", tokens_ * width, 2, OpClass::kNorm);
    linear("output", model_.hidden, width, Matrix::kMixerOutput);
    keep_costly(tokens_ * (inputs + width));
    keep_cheap(tokens_ * (inputs + width));
  }

  double gates() const { return model_.is_gated ? 2 : 1; }

  void activate(double elements) {
    stream("activation", elements, model_.is_gated ? 2 : 1, OpClass::kElementwise,
           step_.is_fused           ? 1
           : model_.spells_out_gelu ? 8
           : model_.is_gated        ? 2
                                    : 1);
    keep_costly(gates() * elements);
    keep_cheap(elements);
  }

  void feed_forward(double ffn, Matrix up, Matrix down) {
    const double width = ffn / ways_;
    linear("up", gates() * width, model_.hidden, up);
    activate(tokens_ * width);
    linear("down", model_.hidden, width, down);
  }

  void experts() {
    const WeightFormat weights = format_of(Matrix::kExperts);
    const double hidden = own_or(model_.expert_hidden, model_.hidden);
    const double gpus = std::max(ways_, step_.expert_ways);
    const double routed = tokens_ * gpus / ways_;
    const ExpertLoad load = expert_load(model_, routed, step_);
    const double width = model_.expert_ffn * step_.expert_ways / gpus;
    // A served tensor group has every token on every GPU already.
    const bool sends = step_.expert_ways > (step_.mode == Mode::kTrain ? 1 : ways_);
    const double sent = tokens_ * model_.active_experts * hidden / ways_;
    const auto routed_matmul = [&](std::string_view name, double outputs, double inputs) {
      matmul(name, load.rows, outputs, inputs, weights.dtype, load.reached);
      const double parameters = outputs * inputs * model_.experts / step_.expert_ways;
      hold(parameters, weights);
      block_.expert_parameters += parameters;
    };
    matmul("router", tokens_, model_.experts, model_.hidden, dtype_);
    hold(model_.experts * model_.hidden, plain(dtype_));
    stream("routing", tokens_ * model_.experts, 1, OpClass::kSoftmax, 2);
    if (model_.expert_hidden > 0)
      linear("to experts", hidden, model_.hidden, Matrix::kSharedExperts);
    const size_t first_routed = block_.forward.size();
    // A server's matmul gathers its own rows.
    if (step_.mode == Mode::kTrain) stream("permute", sent, 1, OpClass::kCopy, sends ? 3 : 1);
    if (sends) exchange("all_to_all", sent, model_.active_experts);
    routed_matmul("up", gates() * width, hidden);
    activate(load.rows * width);
    routed_matmul("down", hidden, width);
    if (sends) exchange("all_to_all", sent, model_.active_experts);
    stream("combine", load.rows * hidden / 2, 1, OpClass::kCopy);
    for (NamedWork& one : std::span(block_.forward).subspan(first_routed))
      one.work.experts = model_.experts;
    keep_cheap(load.rows * hidden);
    if (model_.expert_hidden > 0)
      linear("from experts", model_.hidden, hidden, Matrix::kSharedExperts);
    if (model_.shared_ffn > 0)
      feed_forward(model_.shared_ffn, Matrix::kSharedExperts, Matrix::kSharedExperts);
    if (!sends || step_.mode != Mode::kTrain || step_.expert_ways < ways_) reduce();
  }

  const Transformer& model_;
  const TransformerStep& step_;
  double tokens_;
  double ways_;
  double residual_;  // elements, on this GPU
  Dtype dtype_;      // of the activations
  Transformer::Layer kind_;
  LayerFormats formats_;
  Block block_;
  // Elements that the backward pass needs, those of them that are costly, and unfused scores.
  double needed_ = 0;
  double costly_ = 0;
  double scores_ = 0;
};

}  // namespace

Block embedding_block(const Transformer& model, const TransformerStep& step) {
  return Builder(model, step).embedding();
}

Block layer_block(const Transformer& model, const TransformerStep& step, size_t number) {
  return Builder(model, step).layer(number);
}

Block head_block(const Transformer& model, const TransformerStep& step) {
  return Builder(model, step).head();
}

Dtype activation_type(const TransformerStep& step) {
  return element_bytes(step.dtype) < 2 ? Dtype::kBf16 : step.dtype;
}

double tokens_in(const TransformerStep& step) {
  return step.batch * queries_in(step) / step.context_ways +
         step.piggybacked.requests * step.piggybacked.queries;
}

}  // namespace ridgeline
