#include <algorithm>

#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::recompiling {
namespace {

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  std::optional<Symptom> found =
      symptom_of_overhead(job, replay, Overhead::kCompiling, Pause::Kind::kCompiling);
  if (!found) return std::nullopt;
  if (job.facts.is_one_step &&
      std::ranges::count(job.program.pauses, Pause::Kind::kCompiling, &Pause::kind) == 0) {
    found->evidence = "the job compiles in the only step that was recorded";
    found->how =
        "If that is start-up, record after a warm-up. If not, run with TORCH_LOGS=recompiles.";
    found->bound = "unknown";
    found->why_idle = " while the job compiles, which may be only start-up.";
    return found;
  }
  found->evidence = "the job compiles again after it has warmed up" +
                    how_often(job.program, Overhead::kCompiling);
  found->how =
      "Run with TORCH_LOGS=recompiles to see why. If shapes vary, pad them, or compile with "
      "dynamic=True.";
  found->why_idle = " while the job compiles again.";
  return found;
}

}  // namespace

const Detector kDetector{"recompiling", detect};

}  // namespace ridgeline::diagnoses::recompiling
