#include <fmt/core.h>

#include <cmath>

#include "base/lists.h"
#include "base/text.h"
#include "base/units.h"
#include "job/editing.h"
#include "machine/hardware/rates.h"
#include "predict/fixes/fix.h"
#include "predict/fixes/server_weights.h"

namespace ridgeline::fixes::fp8 {
namespace {

bool suits_fp8(const Op& op) {
  return is_half_linear(op) && std::fmod(op.work->matmul.n, 16) == 0 &&
         std::fmod(op.work->matmul.k, 16) == 0;
}

RewriteResult rewrite(Job& job, double /*amount*/) {
  Program& program = job.program;
  if (tensor_flop_per_ns(*job.machine.gpu, Dtype::kFp8) == 0)
    return nothing_to_do("this GPU has no fp8");
  if (any_in(program.ops, [](const Op& op) { return contains(op.name, "::dequantize_"); }))
    return nothing_to_do("the weights are quantized already");
  const Tally found = tally(program, suits_fp8);
  if (found.ops == 0)
    return nothing_to_do("no linear layer runs in half precision; apply amp or bf16 first");

  const bool trains = program.trains();
  const double op_host_ns = job.machine.constants.eager_op_host_ns;
  std::vector<Op> ops;
  for (Op& op : program.ops) {
    if (suits_fp8(op)) {
      Work& work = op.edit_work();
      work.dtype = Dtype::kFp8;
      for (Operand* operand : {&work.reads[0], &work.reads[1]}) {
        // Weights for inference are quantised once. In training each scale needs a maximum first.
        if (trains) {
          const Work maximum{OpClass::kReduction, operand->dtype, operand->elements, {*operand}};
          ops.push_back(new_op(program, op, "amax", maximum, op_host_ns));
        }
        if (trains || !operand->is_weight) {
          ops.push_back(
              new_op(program, op, "quantise", cast_work(*operand, Dtype::kFp8), op_host_ns));
        }
        operand->dtype = Dtype::kFp8;
      }
    }
    ops.push_back(std::move(op));
  }
  program.ops = std::move(ops);
  RewriteResult outcome =
      applied(fmt::format("{} of GPU time is in linear layers that could run in fp8",
                          format_percent(found.gpu_share)),
              trains ? "torchao.float8.convert_to_float8_training(model)"
                     : "torch._scaled_mm(x.to(torch.float8_e4m3fn), w8.t(), x_scale, w_scale, "
                       "out_dtype=torch.bfloat16)",
              trains ? "fp8 scales are recomputed for each tensor in each step."
                     : "fp8 scales are fixed beforehand, one for each tensor.");
  if (const size_t type = outcome.how.text.find("e4m3fn");
      type != std::string::npos && job.machine.gpu->architecture == "gfx942")
    outcome.how.text.replace(type, 6, "e4m3fnuz");
  outcome.is_lossy = true;
  if (!trains) return validated(outcome);
  outcome.measured_with = compile::kFix.id;
  return outcome;
}

RewriteResult rewrite_server(Job& job, double /*amount*/) {
  return narrow_server_weights(job, Dtype::kFp8);
}

std::string_view applier_declines(const Job& job) {
  const auto is_large = [](const Op& op) {
    const Matmul& matmul = op.work->matmul;
    return suits_fp8(op) && std::min({matmul.m, matmul.n, matmul.k}) >= kFp8MinSide;
  };
  return any_in(job.program.ops, is_large) ? "" : "no matmul is large enough to pay for the casts";
}

}  // namespace

const Fix kFix{
    .id = "fp8",
    .rewrite = rewrite,
    .rewrite_server = rewrite_server,
    .concerns = is_half_linear,
    .applier_declines = applier_declines,
    .needs = Needs::kShapesAndGpu,
    .is_well_known = true,
    .predicts = "runs linear layers in fp8. Lossy",
    .charges =
        "quantising each input; in training also finding its scale, which is validated only beside "
        "`compile`",
};

}  // namespace ridgeline::fixes::fp8
