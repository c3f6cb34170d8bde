#include "report/diagnoses/pauses.h"

namespace ridgeline::diagnoses::epoch_start {
namespace {

std::optional<Symptom> detect(const Job& job, const Replay& /*replay*/) {
  std::optional<Symptom> found = symptom_of_pause(job, Pause::Kind::kEpochStart);
  if (!found) return std::nullopt;
  found->evidence =
      "each epoch begins with a wait for the loader's workers to start and make their first batch";
  found->how =
      HowTo(AdviceKind::kKeepWorkers, "Keep them with DataLoader(..., persistent_workers=True).");
  found->why_idle = " while the loader starts each epoch.";
  found->bound = "input";
  return found;
}

}  // namespace

const Detector kDetector{"epoch-start", detect};

}  // namespace ridgeline::diagnoses::epoch_start
