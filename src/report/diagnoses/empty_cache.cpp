#include "job/editing.h"
#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::empty_cache {
namespace {

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  std::optional<Symptom> found = symptom_of_overhead(job, replay, Overhead::kEmptyingCache);
  if (!found) return std::nullopt;
  found->evidence = "the allocator gives its cached blocks back to the driver" +
                    how_often(job.program, Overhead::kEmptyingCache) +
                    ", and must then allocate them again";
  found->place = place_of(job.program, [](const Op& op) {
    return op.called.empty() && op.has(Overhead::kEmptyingCache);
  });
  found->how = HowTo(AdviceKind::kKeepCache, "Take torch.cuda.empty_cache() out of the loop.");
  found->bound = "sync";
  found->why_idle = " while the host frees its cached memory, and allocates it again.";
  return found;
}

}  // namespace

const Detector kDetector{"empty-cache", detect};

}  // namespace ridgeline::diagnoses::empty_cache
