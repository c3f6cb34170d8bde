#include "report/diagnoses/pauses.h"

namespace ridgeline::diagnoses::rare_code {
namespace {

std::optional<Symptom> detect(const Job& job, const Replay& /*replay*/) {
  std::optional<Symptom> found = symptom_of_pause(job, Pause::Kind::kOtherCode);
  if (!found) return std::nullopt;
  found->evidence =
      "occasional code, such as logging or a rollout, adds this much to the average step";
  found->how = "Run it less often, or make it cheaper. Fixes speed up only the model calls in it.";
  found->why_idle = ", counting the code that runs between steps" +
                    (found->place.empty() ? "" : " (" + found->place + ")") + " as idle time.";
  return found;
}

}  // namespace

const Detector kDetector{"rare-code", detect};

}  // namespace ridgeline::diagnoses::rare_code
