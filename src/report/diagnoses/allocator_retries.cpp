#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::allocator_retries {
namespace {

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  std::optional<Symptom> found = symptom_of_overhead(job, replay, Overhead::kRetryingAllocation);
  if (!found) return std::nullopt;
  found->evidence = "memory is so full, or so fragmented, that an allocation fails" +
                    how_often(job.program, Overhead::kRetryingAllocation) +
                    ", and the allocator frees its cache to retry";
  found->how =
      "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or leave more memory free with a "
      "smaller batch.";
  found->bound = "sync";
  found->why_idle = " while the allocator frees its cache to retry an allocation.";
  return found;
}

}  // namespace

const Detector kDetector{"allocator-retries", detect};

}  // namespace ridgeline::diagnoses::allocator_retries
