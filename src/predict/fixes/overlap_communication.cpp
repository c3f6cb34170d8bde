#include <fmt/core.h>

#include "base/numbers.h"
#include "base/units.h"
#include "job/gradients.h"
#include "predict/fixes/fix.h"

namespace ridgeline::fixes::overlap_communication {
namespace {

RewriteResult rewrite(Job& job, double /*amount*/) {
  Program& program = job.program;
  Reductions reductions = find_reductions(program);
  if (reductions.launches.empty()) return nothing_to_do(kNoReductions);
  const bool is_late = reductions.late_ns >= reductions.time_ns / 2;
  if (!is_late && !reductions.are_unbucketed())
    return nothing_to_do("gradients are reduced during the backward pass already");
  rebucket(program, reductions, kUsualBucketBytes);
  return applied(is_late ? fmt::format("gradients are reduced only after the backward pass, for {}",
                                       format_ms(reductions.late_ns / kNsPerMs))
                         : fmt::format("gradients are reduced one by one, for {}",
                                       format_ms(reductions.time_ns / kNsPerMs)),
                 "model = DistributedDataParallel(model)  # in place of your own all_reduce; in "
                 "Megatron, --overlap-grad-reduce",
                 "Kernels and collectives do not slow each other when they overlap.");
}

}  // namespace

const Fix kFix{
    .id = "overlap-communication",
    .rewrite = rewrite,
    .needs = Needs::kCollectives,
    .predicts = "moves late or small reductions into the backward pass, in buckets",
};

}  // namespace ridgeline::fixes::overlap_communication
