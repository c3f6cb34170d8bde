#include <fmt/core.h>

#include "base/numbers.h"
#include "base/units.h"
#include "job/gradients.h"
#include "machine/hardware/rates.h"
#include "predict/fixes/fix.h"

namespace ridgeline::fixes::gradient_compression {
namespace {

RewriteResult rewrite(Job& job, double /*amount*/) {
  Program& program = job.program;
  const Reductions reductions = find_reductions(program);
  if (reductions.launches.empty()) return nothing_to_do(kNoReductions);
  double wide_ns = 0;
  for (Action* launch : reductions.launches) {
    if (launch->exchange.dtype != Dtype::kFp32) continue;
    wide_ns += launch->gpu_ns;
    const double moving_ns =
        launch->bytes > 0 ? launch->bytes * reductions.ns_per_byte : launch->gpu_ns / 2;
    const double casts_ns =
        job.machine.gpu ? 3 * launch->bytes / memory_bytes_per_ns(*job.machine.gpu) : 0;
    launch->gpu_ns += casts_ns - moving_ns / 2;
    launch->bytes /= 2;
    launch->uncertainty = launch->bytes > 0 ? kCompressedUncertainty : kBlindUncertainty;
    launch->exchange.dtype = Dtype::kFp16;
  }
  if (wide_ns == 0) return nothing_to_do("gradients are not reduced in fp32");
  const bool has_bf16 = job.machine.gpu && tensor_flop_per_ns(*job.machine.gpu, Dtype::kBf16) > 0;
  return applied(
      fmt::format("fp32 gradients take {} to reduce", format_ms(wide_ns / kNsPerMs)),
      reductions.are_unbucketed() ? "dist.all_reduce(half := grad.half()); grad.copy_(half)"
      : reductions.launches[0]->exchange.op == Collective::kAllReduce
          ? fmt::format("model.register_comm_hook(None, default_hooks.{}_compress_hook)",
                        has_bf16 ? "bf16" : "fp16")
          : "fully_shard(model, mp_policy=MixedPrecisionPolicy(reduce_dtype=torch.bfloat16))",
      "Half the bytes take half the transfer; waiting for other ranks stays.");
}

}  // namespace

const Fix kFix{
    .id = "gradient-compression",
    .rewrite = rewrite,
    .needs = Needs::kCollectives,
    .predicts = "reduces fp32 gradients in 16 bits",
    .charges = "the casts",
};

}  // namespace ridgeline::fixes::gradient_compression
