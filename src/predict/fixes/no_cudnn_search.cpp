#include <fmt/core.h>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/units.h"
#include "job/editing.h"
#include "job/replanning.h"
#include "predict/fixes/fix.h"

namespace ridgeline::fixes::no_cudnn_search {
namespace {

RewriteResult rewrite(Job& job, double /*amount*/) {
  const double planning_ns =
      job.program.is_whole_trace ? 0 : drop_plans(job.program, "convolution");
  if (planning_ns == 0 && job.facts.searches_convolutions) {
    return applied("cuDNN searches again for an epoch's last batch, and for an evaluation's",
                   HowTo(AdviceKind::kNoCudnnSearch,
                         "torch.backends.cudnn.benchmark = False  # after the first steps"),
                   "That stalls the job once for each shape, so the usual step stays as it is.");
  }
  if (planning_ns == 0) return nothing_to_do("cuDNN plans no convolution in the step");
  return applied(fmt::format("cuDNN takes {} per step to plan convolution for new shapes",
                             format_ms(planning_ns / kNsPerMs)),
                 HowTo(AdviceKind::kNoCudnnSearch, "torch.backends.cudnn.benchmark = False"),
                 "The kernels that run instead are equally fast.");
}

}  // namespace

const Fix kFix{
    .id = "no-cudnn-search",
    .rewrite = rewrite,
    .concerns = is_replanned,
    .predicts = "takes out cuDNN's search for each new shape of convolution",
};

}  // namespace ridgeline::fixes::no_cudnn_search
