#include "diagnoses/pauses.h"

namespace ridgeline::diagnoses::recompiling {
namespace {

std::optional<Symptom> detect(const Job& job, const Replay& /*replay*/) {
  std::optional<Symptom> found = symptom_of_pause(job, Pause::Kind::kCompiling);
  if (!found) return std::nullopt;
  found->evidence = "the job compiles again after it has warmed up";
  found->how =
      "Run with TORCH_LOGS=recompiles to see why. If shapes vary, pad them, or compile with "
      "dynamic=True.";
  found->why_idle = " while the job compiles again.";
  return found;
}

}  // namespace

const Cause kCause{"recompiling", detect};

}  // namespace ridgeline::diagnoses::recompiling
