#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::checkpoint {
namespace {

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  std::optional<Symptom> found =
      symptom_of_overhead(job, replay, Overhead::kSaving, Pause::Kind::kCheckpoint);
  if (!found) return std::nullopt;
  found->evidence =
      "the job stops to write checkpoints" + how_often(job.program, Overhead::kSaving);
  found->how = HowTo(
      AdviceKind::kSaveLess,
      "Save less often, or in the background, as torch.distributed.checkpoint.async_save does.");
  found->why_idle = " while the job writes checkpoints.";
  return found;
}

}  // namespace

const Detector kDetector{"checkpoint", detect};

}  // namespace ridgeline::diagnoses::checkpoint
