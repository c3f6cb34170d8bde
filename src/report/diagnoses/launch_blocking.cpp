#include "machine/hardware/rates.h"
#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::launch_blocking {
namespace {

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  std::optional<Symptom> found = symptom_of_overhead(job, replay, Overhead::kBlocking);
  if (!found) return std::nullopt;
  found->evidence =
      "each launch returns only when its kernel has ended, so the host and the GPU take turns";
  found->place = "the environment";
  found->how = job.machine.gpu && is_amd(*job.machine.gpu)
                   ? "Unset HIP_LAUNCH_BLOCKING and AMD_SERIALIZE_KERNEL, which are for debugging."
                   : "Unset CUDA_LAUNCH_BLOCKING, which is for debugging.";
  found->bound = "sync";
  found->why_idle = ": each launch waits for its kernel, so nothing is ever queued.";
  return found;
}

}  // namespace

const Detector kDetector{"launch-blocking", detect};

}  // namespace ridgeline::diagnoses::launch_blocking
