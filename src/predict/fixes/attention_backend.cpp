#include <fmt/core.h>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/units.h"
#include "job/editing.h"
#include "job/replanning.h"
#include "predict/fixes/fix.h"

namespace ridgeline::fixes::attention_backend {
namespace {

RewriteResult rewrite(Job& job, double /*amount*/) {
  const double planning_ns = job.program.is_whole_trace ? 0 : drop_plans(job.program, "attention");
  if (planning_ns == 0) return nothing_to_do("cuDNN plans no attention in the step");
  return applied(fmt::format("cuDNN takes {} per step to plan attention for new shapes",
                             format_ms(planning_ns / kNsPerMs)),
                 "torch.backends.cuda.enable_cudnn_sdp(False)",
                 "The kernels that run instead are equally fast.");
}

}  // namespace

const Fix kFix{
    .id = "attention-backend",
    .rewrite = rewrite,
    .concerns = is_replanned,
    .predicts = "takes out cuDNN's planning of attention for each new shape",
};

}  // namespace ridgeline::fixes::attention_backend
