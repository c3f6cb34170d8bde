#include "base/text.h"
#include "job/ops/models/models.h"

namespace ridgeline {
namespace {

bool gives_bool(std::string_view name) {
  return is_one_of(name, {"eq", "ne", "lt", "le", "gt", "ge", "isnan", "isinf", "isneginf",
                          "isposinf", "logical_and", "logical_or", "logical_not", "logical_xor"});
}

/// How many leading arguments are read; any tensor after them is an `out=`. -1 for another op.
int inputs_of(std::string_view name) {
  if (is_one_of(name, {"fill", "zero", "normal", "uniform", "bernoulli", "random", "exponential",
                       "arange"})) {
    return 0;
  }
  if (is_one_of(name, {"abs",
                       "neg",
                       "sgn",
                       "sign",
                       "exp",
                       "exp2",
                       "expm1",
                       "log",
                       "log2",
                       "log10",
                       "log1p",
                       "sqrt",
                       "rsqrt",
                       "sin",
                       "cos",
                       "tan",
                       "tanh",
                       "erf",
                       "floor",
                       "ceil",
                       "round",
                       "trunc",
                       "reciprocal",
                       "sigmoid",
                       "relu",
                       "gelu",
                       "silu",
                       "mish",
                       "elu",
                       "leaky_relu",
                       "glu",
                       "softplus",
                       "hardtanh",
                       "hardswish",
                       "hardsigmoid",
                       "threshold",
                       "clamp",
                       "clamp_min",
                       "clamp_max",
                       "nan_to_num",
                       "bitwise_not",
                       "logical_not",
                       "isnan",
                       "isinf",
                       "isneginf",
                       "isposinf",
                       "tril",
                       "triu",
                       "logit",
                       "log_sigmoid_forward",
                       "native_dropout",
                       "_fused_dropout"})) {
    return 1;
  }
  if (is_one_of(name, {"where", "addcmul", "addcdiv", "lerp", "mse_loss_backward",
                       "smooth_l1_loss_backward", "binary_cross_entropy_backward"})) {
    return 3;
  }
  const bool is_binary =
      gives_bool(name) || is_one_of(name, {"add",           "sub",
                                           "rsub",          "mul",
                                           "div",           "pow",
                                           "maximum",       "minimum",
                                           "remainder",     "fmod",
                                           "floor_divide",  "atan2",
                                           "bitwise_and",   "bitwise_or",
                                           "bitwise_xor",   "masked_fill",
                                           "_prelu_kernel", "_masked_scale",
                                           "mse_loss",      "smooth_l1_loss",
                                           "huber_loss",    "binary_cross_entropy"});
  // The backward of a function of one tensor reads the gradient and one saved tensor.
  constexpr std::string_view kBackward = "_backward";
  const bool is_unary_backward =
      name.ends_with(kBackward) && inputs_of(name.substr(0, name.size() - kBackward.size())) == 1;
  return is_binary || is_unary_backward ? 2 : -1;
}

void broadcast(std::vector<int64_t>& dims, const std::vector<int64_t>& other) {
  if (other.size() > dims.size()) dims.insert(dims.begin(), other.size() - dims.size(), 1);
  for (size_t i = 1; i <= other.size(); ++i) {
    int64_t& size = dims[dims.size() - i];
    if (size == 1) size = other[other.size() - i];
  }
}

}  // namespace

std::optional<Work> model_elementwise(const OpFacts& op) {
  const bool in_place = op.name.ends_with('_');
  const std::string_view name = op.name.substr(0, op.name.size() - (in_place ? 1 : 0));
  const int inputs = name.size() < 40 ? inputs_of(name) : -1;
  if (inputs < 0) return std::nullopt;

  std::vector<const Tensor*> tensors;
  for (size_t i = 0; i < (inputs == 0 ? op.arguments.size() : static_cast<size_t>(inputs)); ++i) {
    if (op.tensor(i) != nullptr) tensors.push_back(op.tensor(i));
  }
  if (tensors.empty()) return std::nullopt;
  if (inputs == 0) tensors.resize(1);

  Tensor result;
  for (const Tensor* tensor : tensors) {
    broadcast(result.dims, tensor->dims);
    // A number wrapped in a tensor does not widen the result.
    if (tensor->rank() > 0) result.dtype = std::max(result.dtype, tensor->dtype);
  }
  if (in_place || result.dtype == Dtype::kUnknown) result.dtype = tensors[0]->dtype;

  const OpClass op_class =
      contains_any(name, {"loss", "entropy"}) ? OpClass::kLoss : OpClass::kElementwise;
  Work work{op_class, result.dtype, result.elements()};
  for (const Tensor* tensor : tensors) {
    if (inputs == 0 || (tensor->rank() == 0 && result.rank() > 0)) continue;
    const bool per_feature = tensor->rank() == 1 && result.rank() > 1;
    work.reads.push_back(per_feature ? weight_of(*tensor) : operand_of(*tensor));
  }
  if (gives_bool(name)) result.dtype = Dtype::kBool;
  work.writes = {operand_of(result)};
  if (name.ends_with("dropout")) work.writes.push_back({result.elements(), Dtype::kBool});
  if (contains(name, "dropout")) work.form = Form::kDropout;
  work.has_slow_math = contains_any(name, {"gelu", "erf", "mish", "softplus"}) ||
                       name.ends_with("dropout") || is_one_of(name, {"normal", "bernoulli"});
  return work;
}

}  // namespace ridgeline
