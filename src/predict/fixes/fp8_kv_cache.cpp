#include <fmt/core.h>

#include "base/units.h"
#include "job/serving.h"
#include "predict/fixes/fix.h"

namespace ridgeline::fixes::fp8_kv_cache {
namespace {

RewriteResult rewrite(Job& job, double /*amount*/) {
  Program& program = job.program;
  if (!program.serving.batch) return nothing_to_do("the job has no KV cache");
  if (!decodes(program))
    return nothing_to_do("prefill attention is compute-bound, so the cache does not limit it");
  if (runs_quantised(program, OpClass::kAttention))
    return nothing_to_do("the cache is in fp8 already");
  double attention_ns = 0;
  for (Op& op : program.ops) {
    const bool is_modelled = op.is(OpClass::kAttention) || follows_the_cache(op, program);
    for (Action& action : op.actions) {
      if (action.kind != Action::Kind::kLaunch ||
          (!is_modelled && action.traits.op_class != OpClass::kAttention))
        continue;
      attention_ns += action.gpu_ns;
      scale_server_kernel(action, 0.6);
    }
  }
  if (attention_ns == 0) return nothing_to_do("no kernel reads a KV cache");
  program.serving.kv_scale = 0.5;
  RewriteResult outcome =
      applied(fmt::format("reading the KV cache takes {}, and twice as many requests would fit",
                          format_ms(attention_ns / 1e6)),
              engine_setting(program, "--kv-cache-dtype fp8", "--kv-cache-dtype fp8_e4m3",
                             "# serve with an engine that has an fp8 KV cache"),
              "Attention over half the bytes takes 60% of the time. This has not been checked "
              "against a measurement.");
  outcome.is_lossy = true;
  return outcome;
}

}  // namespace

const Fix kFix{
    .id = "fp8-kv-cache",
    .rewrite = rewrite,
    .rewrite_server = rewrite,
    .predicts = "shortens a decode step's attention to 60%. Lossy",
};

}  // namespace ridgeline::fixes::fp8_kv_cache
