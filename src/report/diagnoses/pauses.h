#pragma once

#include <optional>

#include "base/numbers.h"
#include "report/diagnoses/cause.h"

namespace ridgeline {

/// With its cost and its place filled in. Nothing if the job has no such pause.
inline std::optional<Symptom> symptom_of_pause(const Job& job, Pause::Kind kind) {
  const auto pause = std::ranges::find(job.program.pauses, kind, &Pause::kind);
  if (pause == job.program.pauses.end()) return std::nullopt;
  return Symptom{
      .cost_ms = pause->ns / kNsPerMs, .place = pause->origin->describe(), .bound = "host"};
}

}  // namespace ridgeline
