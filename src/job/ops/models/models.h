#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "job/ops/work.h"

namespace ridgeline {

/// One call of an op, with what the trace says about it.
struct OpFacts {
  std::string_view name;  // without "aten::"
  std::vector<Argument> arguments;
  /// Lists of tensors record no type, and long ones no shapes. These stand in for them.
  Dtype list_dtype = Dtype::kUnknown;
  double list_elements = 0;
  /// A convolution's result, in traces too old to record its stride.
  std::optional<Tensor> result;

  /// Null if the argument is absent or no tensor.
  const Tensor* tensor(size_t index) const {
    const bool present =
        index < arguments.size() && !arguments[index].is_list && !arguments[index].tensors.empty();
    return present ? arguments[index].tensors.data() : nullptr;
  }
  const std::vector<double>& values(size_t index) const {
    static const std::vector<double> none;
    return index < arguments.size() ? arguments[index].values : none;
  }
  /// One item of a list argument; a list of one stands for every item.
  double value(size_t index, size_t item, double otherwise) const {
    const std::vector<double>& list = values(index);
    return list.empty() ? otherwise : list[std::min(item, list.size() - 1)];
  }
};

/// FLOPs and bytes from shapes. The result is not modelled if the op or its shapes are unknown.
Work model_op(const OpFacts& op);

// The families that `model_op` tries. Each gives nothing for an op that is not its own.
std::optional<Work> model_gemm(const OpFacts& op);
std::optional<Work> model_convolution(const OpFacts& op);
std::optional<Work> model_attention(const OpFacts& op);
std::optional<Work> model_elementwise(const OpFacts& op);
std::optional<Work> model_reduction(const OpFacts& op);
std::optional<Work> model_movement(const OpFacts& op);
std::optional<Work> model_optimizer(const OpFacts& op);
std::optional<Work> model_compiled(const OpFacts& op);

}  // namespace ridgeline
