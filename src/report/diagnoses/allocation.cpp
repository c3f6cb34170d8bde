#include <fmt/core.h>

#include "base/units.h"
#include "report/diagnoses/cause.h"
#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::allocation {
namespace {

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  const std::optional<Removal> found =
      remove_actions(job, replay, [](const Op& op, const Action& action) {
        return op.has(Action::Kind::kAllocate) &&
               (action.kind == Action::Kind::kAllocate || action.kind == Action::Kind::kSync);
      });
  if (!found) return std::nullopt;
  const bool may_be_start_up = job.facts.is_one_step;
  return Symptom{
      .cost_ms = found->saved_ms,
      .evidence = fmt::format("the driver takes {} per step to allocate and free memory",
                              format_ms(found->host_ms)),
      .place = found->culprit->place(),
      .how = job.facts.is_pytorch
                 ? HowTo(AdviceKind::kKeepCache,
                         "Take torch.cuda.empty_cache() out of the loop. If sizes vary, set "
                         "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.")
                 : "Allocate once, or from a pool, as cudaMallocAsync does.",
      .bound = may_be_start_up ? "unknown" : "sync",
      .why_idle = may_be_start_up ? " while the host allocates memory" + found->in_brackets() +
                                        ", which may be only start-up."
                                  : " while the host allocates and frees its memory" +
                                        found->in_brackets() + "."};
}

}  // namespace

const Detector kDetector{"allocation", detect};

}  // namespace ridgeline::diagnoses::allocation
