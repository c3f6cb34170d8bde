#include "job/ops/models/models.h"

#include "base/lists.h"
#include "base/text.h"

namespace ridgeline {

Work model_op(const OpFacts& op) {
  for (const auto model : {model_gemm, model_convolution, model_attention, model_optimizer,
                           model_compiled, model_movement, model_reduction, model_elementwise}) {
    std::optional<Work> work = model(op);
    if (!work) continue;
    work->is_backward = contains(op.name, "backward");
    work->is_channels_last = any_in(op.arguments, [](const Argument& argument) {
      return !argument.tensors.empty() && argument.tensors[0].is_channels_last();
    });
    constexpr double kBeyondAnyOp = 1e20;
    const bool is_sane = work->flop >= 0 && work->flop + work->bytes() < kBeyondAnyOp;
    return is_sane ? *work : Work{};
  }
  return {};
}

}  // namespace ridgeline
