// Ops that combine many elements into each result: reductions, norms, softmax, pooling, losses.

#include <cmath>

#include "base/text.h"
#include "job/ops/models/models.h"

namespace ridgeline {
namespace {

// FLOPs for each element. They are rough, and never decide which roof an op is under.
constexpr double kNormFlop = 8;
constexpr double kSoftmaxFlop = 5;

/// Reads its first `inputs` tensors, and writes one like the last of them.
std::optional<Work> row_op(const OpFacts& op, OpClass op_class, size_t inputs, double flop) {
  Work work{op_class};
  for (size_t i = 0; i < inputs; ++i) {
    if (op.tensor(i) == nullptr) return std::nullopt;
    work.reads.push_back(operand_of(*op.tensor(i)));
  }
  const Tensor& last = *op.tensor(inputs - 1);
  work.dtype = last.dtype;
  work.width = last.dim(-1);
  work.flop = flop * last.elements() * static_cast<double>(inputs);
  work.writes = {operand_of({last.dims, {}, last.dtype})};
  return work;
}

Work reduce(const OpFacts& op, const Tensor& input, size_t dims_argument) {
  double reduced = op.values(dims_argument).empty() ? input.elements() : 1;
  for (const double dim : op.values(dims_argument)) reduced *= input.dim(static_cast<int>(dim));
  const Operand result{input.elements() / std::max(reduced, 1.0), input.dtype};
  Work work{OpClass::kReduction, input.dtype, input.elements(), {operand_of(input)}, {result}};
  const double first_dim = op.value(dims_argument, 0, 0);
  if (first_dim != 0 && first_dim != -input.rank()) work.width = reduced;
  return work;
}

Work pool(const OpFacts& op, const Tensor& input) {
  const int spatial = contains(op.name, "3d") ? 3 : 2;
  double elements = input.elements();
  double taps = 1;
  for (int i = 0; i < spatial; ++i) {
    const auto item = static_cast<size_t>(i);
    const double size = std::max(1.0, input.dim(i - spatial));
    const double window = op.value(1, item, 2);
    const double stride = std::max(1.0, op.value(2, item, window));
    const double pooled = std::floor((size + 2 * op.value(3, item, 0) - window) / stride) + 1;
    elements *= std::max(1.0, contains(op.name, "adaptive") ? window : pooled) / size;
    taps *= contains(op.name, "adaptive") ? std::ceil(size / std::max(1.0, window)) : window;
  }
  Work work{OpClass::kPooling, input.dtype, input.elements(), {operand_of(input)}};
  work.writes = {{elements, input.dtype}};
  work.taps = std::max(1.0, taps);
  if (contains(op.name, "max")) work.writes.push_back({elements, Dtype::kInt64});
  return work;
}

Work pool_backward(const OpFacts& op, const Tensor& gradient, const Tensor& input) {
  Work work{OpClass::kPooling, input.dtype, input.elements(), {operand_of(gradient)}};
  if (contains(op.name, "max")) work.reads.push_back({gradient.elements(), Dtype::kInt64});
  work.writes = {operand_of(input)};
  return work;
}

/// Touches one element of each row. A separate fill clears the rest of the gradient.
Work pick_labels(const Tensor& scores, const Tensor& labels) {
  const Operand picked{labels.elements(), scores.dtype};
  return {OpClass::kLoss, scores.dtype, labels.elements(), {operand_of(labels), picked}};
}

}  // namespace

std::optional<Work> model_reduction(const OpFacts& op) {
  const std::string_view name = op.name;
  const Tensor* first = op.tensor(0);
  const Tensor* second = op.tensor(1);
  if (first == nullptr) return std::nullopt;
  const bool is_backward = contains(name, "backward");

  if (contains_any(name, {"layer_norm", "batch_norm", "group_norm", "rms_norm", "groupnorm"})) {
    if (contains_any(name, {"stats", "reduce"})) return reduce(op, *first, op.arguments.size());
    std::optional<Work> work = row_op(op, OpClass::kNorm, is_backward ? 2 : 1, kNormFlop);
    if (work && contains(name, "batch_norm")) {
      const bool is_training = is_backward || op.value(5, 0, 1) != 0;
      work->form = is_training ? Form::kBatchStatistics : Form::kBatchScale;
      work->width = first->dim(1);
      work->taps = std::max(1.0, first->elements() / std::max(1.0, first->dim(0) * first->dim(1)));
    }
    // A group is one long row, and its width is not worked out.
    if (work && contains(name, "group")) work->width = 0;
    return work;
  }
  if (contains(name, "_softmax") && name.starts_with('_')) {
    return row_op(op, OpClass::kSoftmax, is_backward ? 2 : 1, kSoftmaxFlop);
  }
  if (is_one_of(name, {"cumsum", "cumprod", "sort"})) return row_op(op, OpClass::kReduction, 1, 1);
  if (is_one_of(name, {"sum", "mean", "prod", "max", "min", "amax", "amin", "argmax", "argmin",
                       "all", "any", "var", "std", "var_mean", "nonzero"})) {
    return reduce(op, *first, 1);
  }
  if (is_one_of(name, {"norm", "linalg_vector_norm", "topk"})) return reduce(op, *first, 2);
  if (contains_any(name, {"max_pool", "avg_pool"})) {
    if (!is_backward) return pool(op, *first);
    if (second != nullptr) return pool_backward(op, *first, *second);
  }
  if (name.starts_with("nll_loss") && second != nullptr) {
    if (!is_backward) return pick_labels(*first, *second);
    if (op.tensor(2) != nullptr) return pick_labels(*second, *op.tensor(2));
  }
  return std::nullopt;
}

}  // namespace ridgeline
