#include <fmt/core.h>

#include <algorithm>

#include "base/units.h"
#include "predict/fixes/sync_remedies.h"
#include "report/diagnoses/cause.h"
#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::sync {
namespace {

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  const std::optional<Removal> found =
      remove_actions(job, replay, [](const Op& op, const Action& action) {
        return action.kind == Action::Kind::kSync && !op.uploads() &&
               !op.has(Action::Kind::kAllocate);
      });
  if (!found) return std::nullopt;
  // A result that is not read is not copied either.
  const double cost_ms = std::max(found->saved_ms, saving_ms(job, replay, fixes::no_sync::kFix));
  return Symptom{.cost_ms = cost_ms,
                 .evidence = fmt::format(
                     "the host waits for the GPU in {} per step, and then has nothing queued",
                     format_count(found->actions, "call")),
                 .place = found->culprit->place(),
                 .how = sentences_against_syncs(
                     found->ops, {AdviceKind::kKeepResultsOnGpu,
                                  "Keep results on the GPU, and read them every few steps."}),
                 .bound = "sync",
                 .why_idle = ": the host waits for it" + found->in_brackets() +
                             ", and then has nothing queued."};
}

}  // namespace

const Detector kDetector{"sync", detect};

}  // namespace ridgeline::diagnoses::sync
