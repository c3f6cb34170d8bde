#include "work/transformer.h"

#include <cmath>
#include <utility>

#include "base/lists.h"
#include "base/text.h"

namespace ridgeline {
namespace {

using Mode = TransformerStep::Mode;
using Recompute = TransformerStep::Recompute;

Dtype known_or(Dtype dtype, Dtype otherwise) {
  return dtype != Dtype::kUnknown ? dtype : otherwise;
}
Dtype stored_as(Dtype dtype) { return dtype == Dtype::kTf32 ? Dtype::kFp32 : dtype; }
Dtype activation_type(const TransformerStep& step) {
  return element_bytes(step.dtype) < 2 ? Dtype::kBf16 : step.dtype;
}

class Builder {
 public:
  Builder(const Transformer& model, const TransformerStep& step)
      : model_(model),
        step_(step),
        queries_(step.queries > 0             ? step.queries
                 : step.mode == Mode::kDecode ? 1
                                              : step.length),
        tokens_(step.batch * queries_),
        ways_(step.tensor_ways),
        dtype_(activation_type(step)) {}

  std::vector<NamedWork> embedding() {
    stream("embedding", tokens_ * model_.hidden, 1, OpClass::kEmbedding);
    return std::exchange(works_, {});
  }

  std::vector<NamedWork> layer(int number) {
    norm();
    attention(model_.window > 0 && number % 2 == 0 ? std::min(1.0, model_.window / step_.length)
                                                   : 1);
    reduce();
    norm();
    feed_forward();
    reduce();
    return std::exchange(works_, {});
  }

  std::vector<NamedWork> head() {
    norm();
    if (step_.mode != Mode::kForward) {
      const double rows = step_.mode == Mode::kTrain ? tokens_ : step_.batch;
      const double words = 64 * std::ceil(model_.vocabulary / ways_ / 64);
      linear("head", rows, words, model_.hidden, step_.mode == Mode::kTrain ? step_.dtype : dtype_);
      stream("loss", rows * words, 1, OpClass::kSoftmax);
    }
    return std::exchange(works_, {});
  }

 private:
  Operand tensor(double elements) const { return {elements, stored_as(dtype_)}; }

  void stream(std::string_view name, double elements, size_t inputs,
              OpClass op_class = OpClass::kElementwise, int times = 1) {
    const Work work{
        op_class, dtype_, elements, std::vector(inputs, tensor(elements)), {tensor(elements)}};
    works_.insert(works_.end(), static_cast<size_t>(times), {name, work});
  }

  void linear(std::string_view name, double rows, double outputs, double inputs, Dtype weights,
              double copies = 1) {
    const Product product{copies, std::ceil(rows / copies), outputs, inputs};
    const Dtype arithmetic = weights == step_.dtype || weights == Dtype::kFp8 ? weights : dtype_;
    Work work{OpClass::kGemm,
              arithmetic,
              product.flop(),
              {tensor(rows * inputs), {copies * inputs * outputs, stored_as(weights), true}},
              {tensor(rows * outputs)},
              product};
    work.is_tuned = element_bytes(dtype_) <= 2;
    works_.push_back({name, work});
  }

  void reduce() {
    if (ways_ > 1)
      works_.push_back(
          {"all_reduce", {OpClass::kCommunication, dtype_, 0, {tensor(tokens_ * model_.hidden)}}});
  }

  void norm() {
    const double elements = tokens_ * model_.hidden / (step_.splits_sequence ? ways_ : 1);
    const bool adds_apart = !step_.is_fused || step_.mode == Mode::kTrain;
    if (adds_apart) stream(step_.is_fused ? "dropout and add" : "add", elements, 2);
    stream("norm", elements, adds_apart ? 1 : 2, OpClass::kNorm);
    if (!step_.is_fused && model_.is_gated)
      stream("norm's parts", elements, 2, OpClass::kElementwise, 5);
  }

  /// `seen` is the share of the keys within the layer's window.
  void attention(double seen) {
    const Dtype weights = known_or(model_.weights, step_.dtype);
    const double heads = std::ceil(model_.heads / ways_);
    const double width = heads * model_.head_size;
    const double kv_width = std::ceil(model_.kv_heads / ways_) * model_.head_size;
    linear("qkv", tokens_, width + 2 * kv_width, model_.hidden, weights);
    if (model_.is_gated)
      stream("rotary", tokens_ * (width + kv_width) / (step_.is_fused ? 1 : 2), 1,
             OpClass::kElementwise, step_.is_fused ? 1 : 10);
    if (step_.mode >= Mode::kPrefill) stream("cache", 2 * tokens_ * kv_width, 1, OpClass::kCopy);

    const Product scores{step_.batch * heads, queries_, seen * step_.length, model_.head_size};
    const Operand rows = tensor(tokens_ * width);
    const double cached =
        seen * (step_.cached_tokens > 0 ? step_.cached_tokens : step_.batch * step_.length);
    const Operand cache{cached * kv_width, known_or(step_.kv_dtype, rows.dtype)};
    if (step_.fuses_attention) {
      const double visible = model_.is_causal && queries_ > 1 && seen == 1 ? 0.5 : 1;
      Work work{OpClass::kAttention,  dtype_, 2 * scores.flop() * visible,
                {rows, cache, cache}, {rows}, scores};
      work.is_tuned = step_.mode >= Mode::kPrefill && is_half(dtype_);
      works_.push_back({"attention", work});
    } else {
      const Operand matrix = tensor(scores.batch * scores.m * scores.n);
      stream("copy", rows.elements, 1, OpClass::kCopy, step_.is_fused ? 1 : 4);
      works_.push_back(
          {"bmm", {OpClass::kGemm, dtype_, scores.flop(), {rows, cache}, {matrix}, scores}});
      stream("mask", matrix.elements, 1, OpClass::kElementwise,
             step_.is_fused     ? 1
             : model_.is_causal ? 3
                                : 2);
      stream("softmax", matrix.elements, 1, OpClass::kSoftmax);
      works_.push_back({"bmm",
                        {OpClass::kGemm,
                         dtype_,
                         scores.flop(),
                         {matrix, cache},
                         {rows},
                         {scores.batch, scores.m, scores.k, scores.n}}});
    }
    linear("output", tokens_, model_.hidden, width, weights);
  }

  void feed_forward() {
    const bool has_experts = model_.experts > 1;
    const Dtype weights =
        known_or(has_experts ? model_.expert_weights : model_.weights, step_.dtype);
    const double rows = tokens_ * model_.active_experts;
    const double width = model_.ffn / ways_;
    const auto product = [&](std::string_view name, double outputs, double inputs) {
      linear(name, rows, outputs, inputs, weights, experts_reached(model_.experts, rows));
      works_.back().work.experts = model_.experts;
    };
    if (has_experts) linear("router", tokens_, model_.experts, model_.hidden, dtype_);
    product("up", width * (model_.is_gated ? 2 : 1), model_.hidden);
    stream("activation", rows * width, model_.is_gated ? 2 : 1, OpClass::kElementwise,
           step_.is_fused           ? 1
           : model_.spells_out_gelu ? 8
           : model_.is_gated        ? 2
                                    : 1);
    product("down", model_.hidden, width);
  }

  const Transformer& model_;
  const TransformerStep& step_;
  double queries_;
  double tokens_;
  double ways_;
  Dtype dtype_;  // of the activations
  std::vector<NamedWork> works_;
};

void add_backward(NamedWork forward, std::vector<NamedWork>& works) {
  Work& work = forward.work;
  work.is_backward = true;
  if (work.op_class == OpClass::kGemm) {
    const Work given = work;
    const Product& p = given.product;
    const auto gradient = [&](size_t of, Product product) {
      work.reads = {given.writes[0], given.reads[1 - of]};
      work.writes = {given.reads[of]};
      work.product = product;
      works.push_back(forward);
    };
    gradient(0, {p.batch, p.m, p.k, p.n});
    gradient(1, {p.batch, p.n, p.k, p.m});
    return;
  }
  if (forward.name == "add") return;
  if (work.op_class == OpClass::kAttention) work.flop *= 2.5;
  append(work.reads, work.writes);
  works.push_back(std::move(forward));
}

}  // namespace

double Transformer::parameters() const {
  return layers * hidden *
             (2 * (heads + kv_heads) * head_size + experts * ffn * (is_gated ? 3 : 2)) +
         vocabulary * hidden * (ties_embeddings ? 1 : 2);
}

std::vector<NamedWork> work_of(const Transformer& model, const TransformerStep& step) {
  Builder builder(model, step);
  std::vector<std::vector<NamedWork>> parts{builder.embedding()};
  for (int layer = 0; layer < model.layers; ++layer) parts.push_back(builder.layer(layer));
  parts.push_back(builder.head());
  std::vector<NamedWork> works;
  for (const std::vector<NamedWork>& part : parts) append(works, part);
  if (step.mode != Mode::kTrain) return works;

  for (size_t i = parts.size(); i-- > 0;) {
    const bool is_layer = i > 0 && i + 1 < parts.size();
    for (const NamedWork& again : parts[i]) {
      const bool is_scores = is_one_of(again.name, {"bmm", "mask", "softmax"});
      if (is_layer && (step.recompute == Recompute::kLayers ||
                       (step.recompute == Recompute::kAttention && is_scores)))
        works.push_back({again.name, again.work, true});
    }
    for (size_t op = parts[i].size(); op-- > 0;) add_backward(parts[i][op], works);
  }
  const Operand state{model.parameters() / step.tensor_ways, Dtype::kFp32, true};
  works.push_back(
      {"adam",
       {OpClass::kOptimizer, Dtype::kFp32, 0, std::vector(4, state), std::vector(3, state)}});
  return works;
}

TransformerMemory memory_of(const Transformer& model, const TransformerStep& step) {
  const double ways = step.tensor_ways;
  const double bytes = element_bytes(activation_type(step));
  const double tokens = step.batch * step.length;
  const double parameters = model.parameters() / ways;
  if (step.mode != Mode::kTrain) {
    const double in_experts = model.experts > 1 ? model.layers * model.experts * model.hidden *
                                                      model.ffn * (model.is_gated ? 3 : 2) / ways
                                                : 0;
    const double seen = model.window > 0 ? (1 + std::min(1.0, model.window / step.length)) / 2 : 1;
    const double cache =
        step.mode == Mode::kForward
            ? 0
            : 2 * model.layers * std::ceil(model.kv_heads / ways) * model.head_size * seen;
    const double queries = step.batch * (step.queries > 0             ? step.queries
                                         : step.mode == Mode::kDecode ? 1
                                                                      : step.length);
    return {
        .weights = (parameters - in_experts) * element_bytes(known_or(model.weights, step.dtype)) +
                   in_experts * element_bytes(known_or(model.expert_weights, step.dtype)),
        .activations = queries * 3 * model.ffn / ways * model.active_experts * bytes,
        .kv_cache = (step.cached_tokens > 0 ? step.cached_tokens : tokens) * cache *
                    element_bytes(known_or(step.kv_dtype, activation_type(step)))};
  }
  const double scores = step.fuses_attention || step.recompute != Recompute::kNothing
                            ? 0
                            : 2.5 * model.heads * step.length;
  const double residual = model.hidden / (step.splits_sequence ? ways : 1);
  const double layer =
      5 * residual +
      (4 * model.hidden + (model.is_gated ? 3 : 2) * model.ffn * model.active_experts + scores) /
          ways;
  const double saved =
      step.recompute == Recompute::kLayers ? model.layers * residual + layer : model.layers * layer;
  // Half-precision weights have an fp32 master, beside Adam's two moments.
  return {parameters * bytes, parameters * bytes, parameters * (16 - 2 * bytes),
          tokens * (saved * bytes + 8 * model.vocabulary / ways)};
}

TransformerStep step_for(const ServedBatch& batch, double tensor_ways) {
  const double cached_tokens = std::max(batch.cached_tokens, batch.tokens);
  const double requests = std::max(1.0, batch.requests);
  const double prompts = requests - batch.decoding;
  return {.mode = prompts > 0 ? TransformerStep::Mode::kPrefill : TransformerStep::Mode::kDecode,
          .batch = requests,
          .length = prompts > 0 ? std::max(1.0, (batch.tokens - batch.decoding) / prompts)
                                : cached_tokens / requests,
          .is_fused = true,
          .tensor_ways = tensor_ways,
          .queries = batch.tokens / requests,
          .cached_tokens = cached_tokens};
}

}  // namespace ridgeline
