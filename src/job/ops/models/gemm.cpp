#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "job/ops/models/models.h"

namespace ridgeline {
namespace {

bool is_transposed(const Tensor& matrix) {
  const std::vector<int64_t>& strides = matrix.strides;
  return strides.size() >= 2 && strides[strides.size() - 2] == 1 && strides.back() > 1;
}

Work product_of(const Tensor& a, const Tensor& b) {
  const bool b_is_vector = b.rank() == 1;
  const Matmul matmul{a.dim(-3), a.dim(-2),         b_is_vector ? 1 : b.dim(-1),
                      a.dim(-1), !is_transposed(a), b.strides.empty() || is_transposed(b)};
  Work work{OpClass::kGemm, a.dtype, matmul.flop(), {operand_of(a), operand_of(b)}};
  work.matmul = matmul;
  Tensor result{a.dims, {}, a.dtype};
  result.dims.back() = static_cast<int64_t>(matmul.n);
  work.writes = {operand_of(result)};
  if (a.rank() == 2 && !b_is_vector) {
    // A layer multiplies rows of activations by a weight. Its weight's gradient instead sums over
    // those rows, which shows as a transposed first operand.
    (is_transposed(a) ? work.writes[0] : work.reads[1]).is_weight = true;
  }
  return work;
}

/// A matmul whose weight is packed: the activations and the true width tell its shape.
Work packed_matmul(const Tensor& activations, double rows, double width, double depth,
                   const Tensor& packed) {
  const Matmul matmul{1, rows, width, depth};
  return {OpClass::kGemm,
          activations.dtype,
          matmul.flop(),
          {operand_of(activations), weight_of(packed)},
          {{rows * width, activations.dtype}},
          matmul};
}

/// Each expert multiplies its share of the rows, which is taken to be even, by its own weight.
Work grouped_matmul(const Tensor& a, const Tensor& b, double experts) {
  const bool is_weight_gradient = b.rank() == 2;  // for which the experts share the inner size
  const double groups = is_weight_gradient ? experts : std::clamp(a.dim(0), 1.0, experts);
  Matmul matmul{groups, a.dim(0), b.dim(-1), a.dim(1), true, false};
  if (is_weight_gradient)
    matmul.k = 8 * std::ceil(matmul.k / (8 * groups));
  else
    matmul.m = std::ceil(matmul.m / groups);
  Tensor result{{a.dims[0], b.dims.back()}, {}, a.dtype};
  if (is_weight_gradient) result.dims.insert(result.dims.begin(), std::llround(experts));
  Work work{OpClass::kGemm,
            a.dtype,
            matmul.flop(),
            {operand_of(a), is_weight_gradient ? operand_of(b) : weight_of(b)},
            {is_weight_gradient ? weight_of(result) : operand_of(result)},
            matmul};
  if (is_weight_gradient) return work;
  work.reads[1].elements *= groups / experts;  // those with no token are not read
  work.experts = experts;
  return work;
}

/// Every token passes through each matrix of a recurrent layer; twice more on the way back.
std::optional<Work> recurrent(const OpFacts& op) {
  const Tensor* input = op.tensor(0);
  if (input == nullptr || op.arguments.size() < 2 || input->dim(-1) == 0) return std::nullopt;
  double weights = 0;
  double gates = 1;
  for (const Tensor& weight : op.arguments[1].tensors) {
    if (weight.rank() != 2) continue;
    weights += weight.elements();
    gates = std::max(gates, weight.dim(0));
  }
  if (weights == 0) return std::nullopt;
  const Matmul matmul{1, input->elements() / input->dim(-1), gates, weights / gates};
  return Work{OpClass::kGemm,
              input->dtype,
              matmul.flop() * (op.name.ends_with("backward") ? 2 : 1),
              {operand_of(*input), {weights, input->dtype, true}},
              {{matmul.m * gates, input->dtype}},
              matmul};
}

}  // namespace

std::optional<Work> model_gemm(const OpFacts& op) {
  if (is_one_of(op.name, {"_cudnn_rnn", "_cudnn_rnn_backward"})) return recurrent(op);
  const bool has_bias = is_one_of(
      op.name, {"addmm", "baddbmm", "addmv", "_addmm_activation", "addmm_", "baddbmm_", "addmv_"});
  const Tensor* a = op.tensor(has_bias ? 1 : 0);
  const Tensor* b = op.tensor(has_bias ? 2 : 1);
  if (a == nullptr || b == nullptr || a->rank() == 0) return std::nullopt;

  if (const Tensor* ends = op.tensor(2); op.name == "_grouped_mm" && ends != nullptr &&
                                         ends->elements() > 0 && a->rank() == 2 && b->rank() >= 2)
    return grouped_matmul(*a, *b, ends->elements());
  if (op.name == "_cslt_sparse_mm") {
    Work work = packed_matmul(*b, b->dim(1), a->dim(0), b->dim(0), *a);
    work.form = Form::kSparse;
    work.flop /= 2;  // the zeros are skipped
    return work;
  }
  if (op.name == "_weight_int4pack_mm" && op.tensor(3) != nullptr) {
    Work work = packed_matmul(*a, a->dim(0), op.tensor(3)->dim(1), a->dim(1), *b);
    work.form = Form::kInt4;
    return work;
  }
  if (!has_bias && !is_one_of(op.name, {"mm", "bmm", "mv", "dot", "_scaled_mm", "_int_mm"})) {
    return std::nullopt;
  }
  Work work = product_of(*a, *b);
  if (const Tensor* bias = has_bias ? op.tensor(0) : nullptr) {
    work.reads.push_back(bias->rank() == 1 ? weight_of(*bias) : operand_of(*bias));
  }
  if (op.name == "_scaled_mm") work.writes[0].dtype = Dtype::kBf16;
  if (op.name == "_int_mm") work.writes[0].dtype = Dtype::kInt32;
  return work;
}

}  // namespace ridgeline
