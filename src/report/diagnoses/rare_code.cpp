#include "report/diagnoses/pauses.h"

namespace ridgeline::diagnoses::rare_code {
namespace {

std::optional<Symptom> detect(const Job& job, const Replay& /*replay*/) {
  std::optional<Symptom> found = symptom_of_pause(job, Pause::Kind::kOtherCode);
  if (!found) return std::nullopt;
  found->evidence =
      "code that does not run in every step, such as logging or a rollout, takes this much of the "
      "mean one";
  found->how = "Run it less often, or make it cheaper. A fix shortens only its calls of the model.";
  found->why_idle =
      ", as far as its steps go, while other code runs between them (" + found->place + ").";
  return found;
}

}  // namespace

const Detector kDetector{"rare-code", detect};

}  // namespace ridgeline::diagnoses::rare_code
