#include "workload/transformer.h"

#include <cmath>

namespace ridgeline {
namespace {

using Mode = TransformerStep::Mode;

class Builder {
 public:
  Builder(const Transformer& model, const TransformerStep& step)
      : model_(model),
        step_(step),
        queries_(step.mode == Mode::kDecode ? 1 : step.length),
        tokens_(step.batch * queries_),
        dtype_(element_bytes(step.dtype) < 2 ? Dtype::kBf16 : step.dtype) {}

  std::vector<NamedWork> forward() && {
    stream("embedding", tokens_ * model_.hidden, 1, OpClass::kEmbedding);
    for (int layer = 0; layer < model_.layers; ++layer) {
      norm();
      attention();
      norm();
      feed_forward();
    }
    norm();
    if (step_.mode == Mode::kForward) return std::move(works_);
    const double rows = step_.mode == Mode::kTrain ? tokens_ : step_.batch;
    linear(rows, 64 * std::ceil(model_.vocabulary / 64), model_.hidden);
    stream("softmax", rows * model_.vocabulary, 1, OpClass::kSoftmax);
    return std::move(works_);
  }

 private:
  Operand tensor(double elements) const {
    return {elements, dtype_ == Dtype::kTf32 ? Dtype::kFp32 : dtype_};
  }

  void stream(std::string_view name, double elements, size_t inputs,
              OpClass op_class = OpClass::kElementwise, int times = 1) {
    const Work work{
        op_class, dtype_, elements, std::vector(inputs, tensor(elements)), {tensor(elements)}};
    works_.insert(works_.end(), static_cast<size_t>(times), {name, work});
  }

  void linear(double rows, double outputs, double inputs, double copies = 1) {
    const Product product{copies, std::ceil(rows / copies), outputs, inputs};
    const Operand weight{copies * inputs * outputs,
                         step_.dtype == Dtype::kTf32 ? Dtype::kFp32 : step_.dtype, true};
    works_.push_back({"linear",
                      {OpClass::kGemm,
                       step_.dtype,
                       product.flop(),
                       {tensor(rows * inputs), weight},
                       {tensor(rows * outputs)},
                       product}});
  }

  void norm() {
    const double elements = tokens_ * model_.hidden;
    if (step_.is_eager) stream("add", elements, 2);
    stream("norm", elements, step_.is_eager ? 1 : 2, OpClass::kNorm);
    if (step_.is_eager && model_.is_gated)
      stream("norm's parts", elements, 2, OpClass::kElementwise, 5);
  }

  void attention() {
    const double width = model_.heads * model_.head_size;
    const double kv_width = model_.kv_heads * model_.head_size;
    linear(tokens_, width + 2 * kv_width, model_.hidden);
    if (model_.is_gated)
      stream("rotary", tokens_ * (width + kv_width) / (step_.is_eager ? 2 : 1), 1,
             OpClass::kElementwise, step_.is_eager ? 10 : 1);

    const Product scores{step_.batch * model_.heads, queries_, step_.length, model_.head_size};
    const Operand rows = tensor(tokens_ * width);
    const Operand cache = tensor(step_.batch * step_.length * kv_width);
    if (step_.fuses_attention) {
      const double visible = model_.is_causal && queries_ > 1 ? 0.5 : 1;
      works_.push_back({"attention",
                        {OpClass::kAttention,
                         dtype_,
                         2 * scores.flop() * visible,
                         {rows, cache, cache},
                         {rows},
                         scores}});
    } else {
      const Operand matrix = tensor(scores.batch * scores.m * scores.n);
      stream("copy", rows.elements, 1, OpClass::kCopy, 4);
      works_.push_back(
          {"bmm", {OpClass::kGemm, dtype_, scores.flop(), {rows, cache}, {matrix}, scores}});
      stream("mask", matrix.elements, 1, OpClass::kElementwise, model_.is_causal ? 3 : 2);
      stream("softmax", matrix.elements, 1, OpClass::kSoftmax);
      works_.push_back({"bmm",
                        {OpClass::kGemm,
                         dtype_,
                         scores.flop(),
                         {matrix, cache},
                         {rows},
                         {scores.batch, scores.m, scores.k, scores.n}}});
    }
    linear(tokens_, model_.hidden, width);
  }

  void feed_forward() {
    const double rows = tokens_ * model_.active_experts;
    const double experts_used = std::ceil(
        model_.experts *
        (1 - std::pow(1 - std::min(1.0, model_.active_experts / model_.experts), tokens_)));
    linear(rows, model_.ffn * (model_.is_gated ? 2 : 1), model_.hidden, experts_used);
    stream("activation", rows * model_.ffn, model_.is_gated ? 2 : 1, OpClass::kElementwise,
           !step_.is_eager          ? 1
           : model_.spells_out_gelu ? 8
           : model_.is_gated        ? 2
                                    : 1);
    linear(rows, model_.hidden, model_.ffn, experts_used);
  }

  const Transformer& model_;
  const TransformerStep& step_;
  double queries_;
  double tokens_;
  Dtype dtype_;  // of the activations
  std::vector<NamedWork> works_;
};

void add_backward(NamedWork forward, std::vector<NamedWork>& works) {
  Work& work = forward.work;
  work.is_backward = true;
  if (work.op_class == OpClass::kGemm) {
    const Product& p = work.product;
    works.push_back({forward.name,
                     {work.op_class,
                      work.dtype,
                      work.flop,
                      {work.writes[0], work.reads[1]},
                      {work.reads[0]},
                      {p.batch, p.m, p.k, p.n}}});
    works.push_back({forward.name,
                     {work.op_class,
                      work.dtype,
                      work.flop,
                      {work.writes[0], work.reads[0]},
                      {work.reads[1]},
                      {p.batch, p.n, p.k, p.m}}});
    return;
  }
  if (forward.name == "add") return;
  if (work.op_class == OpClass::kAttention) work.flop *= 2.5;
  work.reads.push_back(work.writes[0]);
  works.push_back(std::move(forward));
}

}  // namespace

double Transformer::parameters() const {
  return layers * hidden *
             (2 * (heads + kv_heads) * head_size + experts * ffn * (is_gated ? 3 : 2)) +
         vocabulary * hidden * (is_gated ? 2 : 1);
}

std::vector<NamedWork> work_of(const Transformer& model, const TransformerStep& step) {
  std::vector<NamedWork> works = Builder(model, step).forward();
  if (step.mode != Mode::kTrain) return works;
  for (size_t i = works.size(); i-- > 0;) add_backward(works[i], works);
  const Operand state{model.parameters(), Dtype::kFp32, true};
  works.push_back(
      {"adam",
       {OpClass::kOptimizer, Dtype::kFp32, 0, std::vector(4, state), std::vector(3, state)},
       true});
  return works;
}

double memory_needed_bytes(const Transformer& model, const TransformerStep& step) {
  const double activation_bytes = std::max(2.0, element_bytes(step.dtype));
  const double tokens = step.batch * step.length;
  if (step.mode != Mode::kTrain) {
    const double cache =
        step.mode == Mode::kForward ? 0 : 2 * model.layers * model.kv_heads * model.head_size;
    const double working = step.mode == Mode::kDecode ? 0 : 3 * model.ffn * model.active_experts;
    return model.parameters() * element_bytes(step.dtype) +
           tokens * (cache + working) * activation_bytes;
  }
  const double scores = step.fuses_attention ? 0 : 2.5 * model.heads * step.length;
  const double saved =
      9 * model.hidden + (model.is_gated ? 3 : 2) * model.ffn * model.active_experts + scores;
  return 16 * model.parameters() +
         tokens * (model.layers * saved * activation_bytes + 8 * model.vocabulary);
}

}  // namespace ridgeline
