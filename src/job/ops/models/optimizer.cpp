// Ops on lists of tensors, which is how optimisers update all parameters in a few kernels.

#include "base/text.h"
#include "job/ops/models/models.h"

namespace ridgeline {

std::optional<Work> model_optimizer(const OpFacts& op) {
  const bool is_fused = contains_any(op.name, {"_fused_adam", "_fused_sgd", "_fused_adagrad"});
  if (!is_fused && !contains(op.name, "_foreach_")) return std::nullopt;
  if (op.arguments.empty()) return std::nullopt;

  double elements = 0;
  for (const Tensor& tensor : op.arguments[0].tensors) elements += tensor.elements();
  if (op.arguments[0].tensors.empty()) elements = op.list_elements;
  if (elements == 0) return std::nullopt;

  auto reads = static_cast<size_t>(std::count_if(op.arguments.begin(), op.arguments.end(),
                                                 [](const Argument& a) { return a.is_list; }));
  size_t writes = contains(op.name, "norm") ? 0 : 1;
  if (is_fused) {
    // Parameters, gradients and the state; all but the gradients are written back.
    const bool lacks_momentum = op.arguments.size() > 2 && !op.arguments[0].tensors.empty() &&
                                op.arguments[2].tensors.empty();
    reads = contains(op.name, "adam") ? 4 : lacks_momentum ? 2 : 3;
    writes = reads - 1;
  } else if (contains_any(op.name, {"zero", "copy", "addcmul"}) && reads > 0) {
    --reads;  // the first two only write their target; optimisers pass addcmul the gradient twice
  }
  const Operand list{elements, op.list_dtype, true};
  return Work{OpClass::kOptimizer, op.list_dtype, elements * static_cast<double>(reads),
              std::vector(reads, list), std::vector(writes, list)};
}

}  // namespace ridgeline
