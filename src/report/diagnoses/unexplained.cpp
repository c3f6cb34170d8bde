#include "report/diagnoses/pauses.h"

namespace ridgeline::diagnoses::unexplained {
namespace {

std::optional<Symptom> detect(const Job& job, const Replay& /*replay*/) {
  std::optional<Symptom> found = symptom_of_pause(job, Pause::Kind::kUnexplained);
  if (!found) return std::nullopt;
  found->evidence =
      std::string("the real step is this much longer than the profiled steps explain") +
      (job.program.loader.has_workers ? ", perhaps because the loader had prefetched their batches"
                                      : "");
  found->how = "Record the job again with `ridgeline run`, which samples the whole run.";
  found->why_idle = ", mostly at times that the profiled steps do not show.";
  found->bound = "unknown";
  return found;
}

}  // namespace

const Detector kDetector{"unexplained", detect};

}  // namespace ridgeline::diagnoses::unexplained
