#include "predict/fixes/server_weights.h"

#include <fmt/core.h>

#include "base/lists.h"
#include "base/units.h"
#include "job/editing.h"
#include "job/serving.h"
#include "machine/hardware/rates.h"

namespace ridgeline {

RewriteResult narrow_server_weights(Job& job, Dtype dtype) {
  if (!job.machine.gpu)
    return {RewriteResult::Status::kCannotTell, "the GPU is unknown: give --gpu"};
  Program& program = job.program;
  const Gpu& gpu = *job.machine.gpu;
  const bool is_fp8 = dtype == Dtype::kFp8;
  if (is_fp8 && tensor_flop_per_ns(gpu, dtype) == 0) return nothing_to_do("this GPU has no fp8");
  const auto is_wide = [](const Action& action) {
    return action.traits.op_class == OpClass::kGemm && !action.traits.is_quantised;
  };
  const Tally found = tally(program, [&](const Op& op) { return any_in(op.actions, is_wide); });
  if (found.ops == 0 || runs_quantised(program, OpClass::kGemm))
    return nothing_to_do("the checkpoint is quantised already");
  double wide_ns = 0;
  for (Op& op : program.ops) {
    for (Action& action : op.actions) {
      if (!is_wide(action)) continue;
      wide_ns += action.gpu_ns;
      // Decoding streams its weights. A prompt's matmuls gain only from faster arithmetic.
      scale_server_kernel(action, decodes(program) ? (is_fp8 ? 0.6 : 0.4) : (is_fp8 ? 0.65 : 1.15));
    }
  }
  program.weight_scale = element_bytes(dtype) / 2;
  RewriteResult outcome =
      applied(fmt::format("matmuls with 16-bit weights take {}", format_ms(wide_ns / 1e6)),
              is_fp8 ? engine_setting(program, "--quantization fp8", "--quantization fp8",
                                      "# serve an fp8 checkpoint")
                     : "# serve a 4-bit checkpoint (AWQ or GPTQ)",
              "The engine's quantised kernels reach their usual share of the GPU. This has not "
              "been checked against a measurement.");
  outcome.is_lossy = true;
  return outcome;
}

}  // namespace ridgeline
