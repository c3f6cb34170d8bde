#include "diagnoses/cause.h"

#include <algorithm>
#include <array>

namespace ridgeline {

std::span<const Cause* const> all_causes() {
  static constexpr std::array kCauses{
#define CAUSE(name) &diagnoses::name::kCause,
#include "diagnoses/causes.def"
#undef CAUSE
  };
  return kCauses;
}

std::vector<Diagnosis> diagnose(const Job& job, const Replay& replay) {
  constexpr double kNoticeable = 0.04;  // of the step
  std::vector<Diagnosis> found;
  for (const Cause* cause : all_causes()) {
    const std::optional<Symptom> symptom = cause->detect(job, replay);
    if (symptom && symptom->cost_ms >= kNoticeable * replay.step_ms())
      found.push_back({std::string(cause->id), symptom->evidence, symptom->place, symptom->cost_ms,
                       symptom->how});
  }
  std::ranges::stable_sort(found, std::greater(), &Diagnosis::cost_ms);
  return found;
}

}  // namespace ridgeline
