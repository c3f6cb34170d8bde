#include <fmt/core.h>

#include "base/units.h"
#include "changes/editing.h"
#include "profile/inputs.h"
#include "profile/lookup.h"

namespace ridgeline {

namespace {

/// The elements of a log-softmax whose input the model itself turns to fp32, as Transformers'
/// losses do; or -1.
double upcast_logits(const Program& program, const Timeline& timeline) {
  const auto loss = std::find_if(program.ops.begin(), program.ops.end(), [](const Op& op) {
    return op.name == "aten::_log_softmax" && op.is_modelled() && op.host_event != kNone;
  });
  if (loss == program.ops.end()) return -1;
  const auto head =
      std::find_if(std::make_reverse_iterator(loss), program.ops.rend(),
                   [](const Op& op) { return op.is(OpClass::kGemm) && op.host_event != kNone; });
  if (head == program.ops.rend()) return -1;
  const uint32_t called = outermost_op(timeline, loss->host_event);
  const Span between{timeline.host[head->host_event].end_ns,
                     timeline.host[called == kNone ? loss->host_event : called].start_ns};
  for (const HostEvent& event : timeline.host) {
    if (!between.holds(event.start_ns) || timeline.names[event.name] != "aten::to") continue;
    const std::vector<Argument> arguments = unpack_inputs(timeline.inputs[event.inputs]);
    if (!arguments.empty() && !arguments[0].tensors.empty() &&
        arguments[0].tensors[0].elements() == loss->work->elements())
      return loss->work->elements();
  }
  return -1;
}

}  // namespace

Outcome bf16(Program& program, const FixContext& context) {
  if (half_type(*context.machine.gpu) != Dtype::kBf16) return nothing_to_do("this GPU has no bf16");
  const Tally wide = tally(program, is_fp32_matrix_op);
  const Tally half = tally(program, is_half_matrix_op);
  const Shapes weights = weight_shapes(program);
  const Tally casts = tally(program, [&](const Op& op) {
    return op.launches() && is_cast(*op.work) && weights.contains(op.work->reads[0].shape);
  });
  const bool is_autocast = half.ops > wide.ops && casts.ops > half.ops / 4;
  if (!is_autocast && !are_matrix_ops_fp32(program))
    return nothing_to_do("the model is not in fp32");

  fuse_fallen_back_attention(program, context);
  const double logits = upcast_logits(program, context.timeline);
  for (Op& op : program.ops) {
    if (op.work->elements() == logits && !op.is(OpClass::kGemm)) continue;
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
