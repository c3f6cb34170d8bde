#include <fmt/core.h>

#include <algorithm>

#include "base/units.h"
#include "predict/fixes/sync_remedies.h"
#include "report/diagnoses/cause.h"
#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::pageable_copy {
namespace {

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  const std::optional<Removal> found =
      remove_actions(job, replay, [](const Op& op, const Action& action) {
        return action.kind == Action::Kind::kSync && op.uploads();
      });
  if (!found) return std::nullopt;
  // Pinned memory ends the wait, and also makes the copy itself faster.
  const double cost_ms = std::max(found->saved_ms, saving_ms(job, replay, fixes::pinned::kFix));
  const bool are_in_model =
      std::ranges::all_of(found->ops, [](auto* op) { return is_in_model(*op); });
  return Symptom{.cost_ms = cost_ms,
                 .evidence = fmt::format("the host waits in {} per step for data to reach the GPU",
                                         format_count(found->actions, "call")),
                 .place = found->culprit->place(),
                 .how = HowTo(are_in_model ? AdviceKind::kOther : AdviceKind::kPinMemory,
                              "Copy from pinned memory, with non_blocking=True."),
                 .bound = "transfer",
                 .why_idle = " around copies from pageable memory" + found->in_brackets() + "."};
}

}  // namespace

const Detector kDetector{"pageable-copy", detect};

}  // namespace ridgeline::diagnoses::pageable_copy
