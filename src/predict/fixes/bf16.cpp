#include <fmt/core.h>

#include "base/lists.h"
#include "base/units.h"
#include "job/editing.h"
#include "predict/fixes/fix.h"
#include "predict/fixes/fused_attention.h"

namespace ridgeline::fixes::bf16 {

namespace {

/// The elements of a log-softmax whose input the model itself turns to fp32, or -1.
double upcast_logits(const Program& program) {
  const auto loss = std::find_if(program.ops.begin(), program.ops.end(),
                                 [](const Op& op) { return op.reads_upcast && op.is_modelled(); });
  return loss == program.ops.end() ? -1 : loss->work->elements();
}

double linear_weight_elements(const Program& program) {
  return sum_over(program.ops, [](const Op& op) {
    return op.pass == Pass::kForward && is_half_linear(op) ? op.work->reads[1].elements : 0;
  });
}

RewriteResult rewrite(Job& job, double /*amount*/) {
  Program& program = job.program;
  if (half_type(*job.machine.gpu) != Dtype::kBf16) return nothing_to_do("this GPU has no bf16");
  const Tally wide = tally(program, is_fp32_matrix_op);
  const Tally half = tally(program, is_half_matrix_op);
  const Shapes weights = weight_shapes(program);
  const auto casts_weight = [&](const Op& op) {
    return op.launches() && is_cast(*op.work) && weights.contains(op.work->reads[0].shape);
  };
  const Tally casts = tally(program, casts_weight);
  const double cast_elements = sum_over(
      program.ops, [&](const Op& op) { return casts_weight(op) ? op.work->reads[0].elements : 0; });
  // A bf16 model with fp32 adapters makes as many casts, but of few of its weights.
  const bool is_autocast = half.ops > wide.ops && casts.ops > half.ops / 4 &&
                           cast_elements >= linear_weight_elements(program) / 4;
  if (!is_autocast && !are_matrix_ops_fp32(program))
    return nothing_to_do("the model is not in fp32");

  fused_attention::fuse_fallen_back(job);
  const double logits = upcast_logits(program);
  Renaming casts_dropped;
  for (Op& op : program.ops) {
    rename_reads(op, casts_dropped);
    if (op.work->elements() == logits && !op.is(OpClass::kGemm)) continue;
    if (op.stores_gradient) set_float_type(op.edit_work(), Dtype::kBf16);
    if (!op.is_modelled() || op.stores_gradient) continue;
    if (is_cast(*op.work)) {
      casts_dropped[op.work->writes[0].id] = op.work->reads[0].id;
      op.drop();
    } else if (op.work->dtype == Dtype::kFp32 || op.work->dtype == Dtype::kTf32) {
      set_float_type(op.edit_work(), Dtype::kBf16);
      charge_half_batch_norm(program, op, job.machine.constants);
    }
  }
  RewriteResult outcome = validated(applied(
      is_autocast
          ? fmt::format("autocast casts {} per step, and keeps norms and sums in fp32",
                        format_count(casts.ops, "weight"))
          : fmt::format("every tensor is fp32, and {} of GPU time is in matmuls and convolutions",
                        format_percent(wide.gpu_share)),
      HowTo(AdviceKind::kBf16Weights,
            "model.to(torch.bfloat16)  # and cast floating-point inputs likewise")));
  // Small updates vanish in bf16 weights.
  outcome.is_lossy = program.trains();
  return outcome;
}

}  // namespace

const Fix kFix{
    .id = "bf16",
    .rewrite = rewrite,
    .needs = Needs::kShapesAndGpu,
    .recipe = "tensor-cores",
    .predicts =
        "casts every fp32 tensor, but for logits that the loss turns to fp32, and drops autocast's "
        "casts. Lossy in training",
    .charges = "batch norm's slower bf16 kernels",
};

}  // namespace ridgeline::fixes::bf16
