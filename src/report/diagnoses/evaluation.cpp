#include "report/diagnoses/pauses.h"

namespace ridgeline::diagnoses::evaluation {
namespace {

std::optional<Symptom> detect(const Job& job, const Replay& /*replay*/) {
  std::optional<Symptom> found = symptom_of_pause(job, Pause::Kind::kEvaluation);
  if (!found) return std::nullopt;
  found->evidence = "the job stops training to evaluate its model";
  found->how = HowTo(AdviceKind::kEvaluateLess,
                     "Evaluate less often, on fewer samples, or in larger batches.");
  found->why_idle = ", counting evaluation as idle time: the job stops training to evaluate.";
  return found;
}

}  // namespace

const Detector kDetector{"evaluation", detect};

}  // namespace ridgeline::diagnoses::evaluation
