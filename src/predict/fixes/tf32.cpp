#include <fmt/core.h>

#include "base/units.h"
#include "job/editing.h"
#include "machine/hardware/rates.h"
#include "predict/fixes/fix.h"

namespace ridgeline::fixes::tf32 {
namespace {

RewriteResult rewrite(Job& job, double /*amount*/) {
  Program& program = job.program;
  const Gpu& gpu = *job.machine.gpu;
  if (tensor_flop_per_ns(gpu, Dtype::kTf32) == 0) return nothing_to_do("this GPU has no tf32");
  // Convolutions use tf32 by default.
  const auto is_true_fp32 = [](const Op& op) {
    return op.is(OpClass::kGemm) && op.work->dtype == Dtype::kFp32;
  };
  const Tally found = tally(program, is_true_fp32);
  if (found.ops == 0) return nothing_to_do("no matmul runs in plain fp32");
  for (Op& op : program.ops) {
    if (is_true_fp32(op)) op.edit_work().dtype = Dtype::kTf32;
  }
  return validated(
      applied(fmt::format("{} of GPU time is in fp32 matmuls that do not use tensor cores",
                          format_percent(found.gpu_share)),
              {AdviceKind::kTf32, std::string("torch.set_float32_matmul_precision(\"high\")") +
                                      (is_amd(gpu) ? "  # and set HIPBLASLT_ALLOW_TF32=1" : "")}));
}

}  // namespace

const Fix kFix{
    .id = "tf32",
    .rewrite = rewrite,
    .concerns = is_fp32_matrix_op,
    .needs = Needs::kShapesAndGpu,
    .is_well_known = true,
    .recipe = "tensor-cores",
    .predicts = "moves fp32 matmuls to the tensor cores",
    .charges = "slow paths for transposed or misaligned operands",
};

}  // namespace ridgeline::fixes::tf32
