#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::garbage_collection {
namespace {

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  std::optional<Symptom> found = symptom_of_overhead(job, replay, Overhead::kCollectingGarbage);
  if (!found) return std::nullopt;
  found->evidence =
      "Python collects garbage" + how_often(job.program, Overhead::kCollectingGarbage);
  found->how =
      "Take gc.collect() out of the loop. If Python starts it by itself, call gc.freeze() after "
      "setting up.";
  found->why_idle = " while Python collects garbage.";
  return found;
}

}  // namespace

const Detector kDetector{"garbage-collection", detect};

}  // namespace ridgeline::diagnoses::garbage_collection
