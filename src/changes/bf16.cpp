#include <fmt/core.h>

#include "base/units.h"
#include "changes/editing.h"

namespace ridgeline {

Outcome bf16(Program& program, const FixContext& context) {
  if (half_type(*context.machine.gpu) != Dtype::kBf16) return nothing_to_do("this GPU has no bf16");
  const Tally wide = tally(program, is_fp32_matrix_op);
  const Tally half = tally(program, [](const Op& op) {
    return is_matrix_class(op.work->op_class) && is_half(op.work->dtype);
  });
  const Shapes weights = weight_shapes(program);
  const Tally casts = tally(program, [&](const Op& op) {
    return op.launches() && is_cast(*op.work) && weights.contains(op.work->reads[0].shape);
  });
  const bool is_autocast = half.ops > 0 && casts.ops > half.ops / 4;
  if (!is_autocast && (wide.ops == 0 || half.ops > wide.ops))
    return nothing_to_do("the model is not in fp32");

  for (Op& op : program.ops) {
    if (op.stores_gradient) set_float_type(op.edit_work(), Dtype::kBf16);
    if (!op.is_modelled() || op.stores_gradient) continue;
    if (is_cast(*op.work)) {
      op.drop();
    } else if (op.work->dtype == Dtype::kFp32 || op.work->dtype == Dtype::kTf32) {
      set_float_type(op.edit_work(), Dtype::kBf16);
      charge_half_batch_norm(program, op, context.machine.constants);
    }
  }
  Outcome outcome = applied(
      is_autocast ? fmt::format("autocast casts {} a step, and keeps norms and sums in fp32",
                                format_count(casts.ops, "weight"))
                  : fmt::format("every tensor is fp32, and {} of GPU time is matrix ops",
                                format_percent(wide.gpu_share)),
      "model.to(torch.bfloat16)  # and cast floating-point inputs likewise");
  // Small updates vanish in bf16 weights.
  outcome.is_lossy = program.trains();
  return outcome;
}

}  // namespace ridgeline
