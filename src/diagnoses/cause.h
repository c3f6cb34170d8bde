#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "job/job.h"
#include "ridgeline/results/places.h"
#include "sim/replay.h"

namespace ridgeline {

/// A cause as it shows in one job.
struct Symptom {
  double cost_ms = 0;  // by how much the step shortens without it
  std::string evidence;
  std::string place;  // in the user's code
  std::string how;    // to be rid of it

  // For a cause that leaves the GPU idle: the verdict that it would give.
  std::string_view bound;
  std::string why_idle;  // ends the sentence "The GPU is idle 40% of the step"
};

/// One cause of a slow step. Each is defined in the file of its name, and listed in causes.def.
struct Cause {
  std::string_view id;
  /// `replay` is that of the job as it is.
  std::optional<Symptom> (*detect)(const Job& job, const Replay& replay);
};

#define CAUSE(name)           \
  namespace diagnoses::name { \
  extern const Cause kCause;  \
  }
#include "diagnoses/causes.def"
#undef CAUSE

std::span<const Cause* const> all_causes();

/// The causes that cost a noticeable part of the step, dearest first.
std::vector<Diagnosis> diagnose(const Job& job, const Replay& replay);

}  // namespace ridgeline
