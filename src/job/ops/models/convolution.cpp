#include <algorithm>
#include <array>
#include <cmath>

#include "job/ops/models/models.h"

namespace ridgeline {
namespace {

/// Where a forward op keeps its settings.
struct ConvolutionSignature {
  std::string_view name;
  size_t stride;
  size_t padding;
  size_t dilation;
  bool transposed = false;
};
constexpr auto kConvolutionSignatures = std::to_array<ConvolutionSignature>({
    {"cudnn_convolution", 3, 2, 4},
    {"cudnn_convolution_transpose", 4, 2, 5, true},
    {"cudnn_convolution_relu", 3, 4, 5},
    {"miopen_convolution", 4, 3, 5},
    {"miopen_convolution_transpose", 5, 3, 6, true},
    {"miopen_depthwise_convolution", 4, 3, 5},
    {"_conv_depthwise2d", 4, 5, 6},
    {"conv_depthwise3d", 4, 5, 6},
    {"_slow_conv2d_forward", 4, 5, 99},
});

bool fit_together(const Tensor* input, const Tensor* weight) {
  return input != nullptr && weight != nullptr && input->rank() >= 3 &&
         input->rank() == weight->rank() && input->elements() > 0 && weight->elements() > 0;
}

/// A transposed convolution is the same matmul with the roles of input and output exchanged.
Work convolution(const Tensor& input, const Tensor& weight, const Tensor& output, bool transposed) {
  const Tensor& narrow = transposed ? input : output;
  const double groups = std::max(1.0, (transposed ? output : input).dim(1) / weight.dim(1));
  const Matmul matmul{groups, narrow.elements() / std::max(1.0, narrow.dim(1)),
                      weight.dim(0) / groups, weight.elements() / weight.dim(0)};
  Work work{OpClass::kConvolution, input.dtype, matmul.flop(), {}, {}, matmul};
  work.taps = matmul.k / weight.dim(1);
  work.width = matmul.m / std::max(1.0, narrow.dim(0));
  return work;
}

std::optional<Work> forward(const OpFacts& op, const ConvolutionSignature& signature) {
  const Tensor* input = op.tensor(0);
  const Tensor* weight = op.tensor(1);
  if (!fit_together(input, weight)) return std::nullopt;
  if (op.values(signature.stride).empty() && !op.result) return std::nullopt;

  Tensor output{input->dims, {}, input->dtype};
  output.dims[1] = weight->dims[signature.transposed ? 1 : 0];
  for (size_t i = 2; i < output.dims.size(); ++i) {
    const double size = input->dim(static_cast<int>(i));
    const double stride = std::max(1.0, op.value(signature.stride, i - 2, 1));
    const double padding = 2 * op.value(signature.padding, i - 2, 0);
    const double reach =
        op.value(signature.dilation, i - 2, 1) * (weight->dim(static_cast<int>(i)) - 1) + 1;
    const double result = signature.transposed ? (size - 1) * stride - padding + reach
                                               : std::floor((size + padding - reach) / stride) + 1;
    output.dims[i] = static_cast<int64_t>(std::clamp(result, 1.0, 1e12));
  }
  if (op.result) output.dims = op.result->dims;
  Work work = convolution(*input, *weight, output, signature.transposed);
  work.reads = {operand_of(*input), weight_of(*weight)};
  work.writes = {operand_of(output)};
  // A stride longer than the filter skips input.
  const Matmul& matmul = work.matmul;
  work.reads[0].elements = std::min(work.reads[0].elements, matmul.batch * matmul.m * matmul.k);
  return work;
}

std::optional<Work> backward(const Tensor* gradient, const Tensor* input, const Tensor* weight,
                             bool transposed, bool for_input, bool for_weight) {
  if (gradient == nullptr || !fit_together(input, weight)) return std::nullopt;
  Work work = convolution(*input, *weight, *gradient, transposed);
  work.flop *= (for_input ? 1 : 0) + (for_weight ? 1 : 0);
  work.reads = {operand_of(*gradient)};
  if (for_input) {
    work.reads.push_back(weight_of(*weight));
    work.writes.push_back(operand_of(*input));
  }
  if (for_weight) {
    work.reads.push_back(operand_of(*input));
    work.writes.push_back(weight_of(*weight));
  }
  return work;
}

}  // namespace

std::optional<Work> model_convolution(const OpFacts& op) {
  for (const ConvolutionSignature& signature : kConvolutionSignatures) {
    if (op.name == signature.name) return forward(op, signature);
  }
  if (op.name == "convolution_backward") {
    return backward(op.tensor(0), op.tensor(1), op.tensor(2), op.value(7, 0, 0) != 0,
                    op.value(10, 0, 1) != 0, op.value(10, 1, 1) != 0);
  }
  // Before PyTorch 1.11. The caller passes this parent's arguments for its two children.
  const bool for_input = op.name == "cudnn_convolution_backward_input";
  if (for_input || op.name == "cudnn_convolution_backward_weight") {
    return backward(op.tensor(1), op.tensor(0), op.tensor(2), false, for_input, !for_input);
  }
  return std::nullopt;
}

}  // namespace ridgeline
