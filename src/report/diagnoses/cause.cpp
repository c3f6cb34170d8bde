#include "report/diagnoses/cause.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace ridgeline {
namespace {

constexpr double kNoticeable = 0.04;  // of the step

constexpr std::array kDetectors{
#define CAUSE(name) &diagnoses::name::kDetector,
#include "report/diagnoses/causes.def"
#undef CAUSE
};

/// Calls `take(cause, symptom)` for each that shows. No time is charged both to a fault and to a
/// cause after it.
template <typename Take>
void examine(const Job& job, const Replay& replay, bool looks_at_gpu, Take take) {
  std::optional<Job> fixed;
  std::optional<Replay> fixed_replay;
  for (const Detector* cause : kDetectors) {
    if (cause->side != Detector::Side::kHost && !looks_at_gpu) continue;
    std::optional<Symptom> symptom =
        fixed && fixed_replay ? cause->detect(*fixed, *fixed_replay) : cause->detect(job, replay);
    if (!symptom) continue;
    if (symptom->fixed && symptom->cost_ms >= kNoticeable * replay.step_ms()) {
      fixed_replay.reset();
      fixed = Job{std::move(*symptom->fixed), job.machine, job.memory, job.facts};
      fixed_replay.emplace(fixed->program, fixed->machine);
    }
    symptom->fixed.reset();
    take(*cause, std::move(*symptom));
  }
}

}  // namespace

Detector::Side side_of_cause(std::string_view id) {
  const auto* found = std::ranges::find(kDetectors, id, &Detector::id);
  return found == kDetectors.end() ? Detector::Side::kHost : (*found)->side;
}

std::vector<Symptom> find_host_symptoms(const Job& job, const Replay& replay) {
  std::vector<Symptom> found;
  examine(job, replay, false,
          [&](const Detector&, Symptom symptom) { found.push_back(std::move(symptom)); });
  return found;
}

std::optional<Symptom> cause_of_idleness(const Job& job, const Replay& replay, double idle_ms) {
  Symptom costliest;
  double launches_ms = 0;
  examine(job, replay, false, [&](const Detector& cause, Symptom symptom) {
    if (&cause == &diagnoses::launches::kDetector) launches_ms = symptom.cost_ms;
    if (!symptom.bound.empty() && symptom.cost_ms > costliest.cost_ms)
      costliest = std::move(symptom);
  });
  // Instant launches would also close the gap after a sync, so half of the idle time is enough.
  const double min_ms = std::max(kNoticeable * replay.step_ms(), launches_ms);
  if (costliest.cost_ms <= std::min(min_ms, idle_ms / 2)) return std::nullopt;
  return costliest;
}

std::vector<Diagnosis> diagnose(const Job& job, const Replay& replay, std::vector<Note>& unpriced) {
  std::vector<Diagnosis> found;
  examine(job, replay, true, [&](const Detector& cause, const Symptom& symptom) {
    if (symptom.cost_ms < kNoticeable * replay.step_ms()) return;
    if (cause.side == Detector::Side::kCollectives && job.facts.misses_ranks)
      return unpriced.push_back({"possible-cause", 1,
                                 fmt::format("A possible cause is {}, unless the time is spent "
                                             "waiting for the missing ranks: {}. {}",
                                             cause.id, symptom.evidence, symptom.how.text)});
    found.push_back({std::string(cause.id), symptom.evidence, symptom.place, symptom.cost_ms,
                     symptom.how.text, symptom.how.tag});
  });
  std::ranges::stable_sort(found, std::greater(), &Diagnosis::cost_ms);
  return found;
}

}  // namespace ridgeline
