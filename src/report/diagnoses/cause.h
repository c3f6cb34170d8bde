#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "job/how_to.h"
#include "job/job.h"
#include "machine/simulator/replay.h"
#include "ridgeline/results/places.h"

namespace ridgeline {

/// A cause as it shows in one job.
struct Symptom {
  double cost_ms = 0;  // by how much the step shortens without it
  std::string evidence;
  std::string place;  // in the user's code
  HowTo how;          // to be rid of it

  // For a cause that leaves the GPU idle: the verdict that it would give.
  std::string_view bound;
  std::string why_idle;  // ends the sentence "The GPU is idle 40% of the step"

  std::optional<Program> fixed;  // if the causes after it are to be priced without it
};

/// One cause of a slow step. Each is defined in the file of its name, and listed in causes.def.
struct Detector {
  enum class Side : uint8_t { kHost, kGpu, kCollectives };

  std::string_view id;
  /// `replay` is that of the job as it is.
  std::optional<Symptom> (*detect)(const Job& job, const Replay& replay);
  Side side = Side::kHost;
};

#define CAUSE(name)                \
  namespace diagnoses::name {      \
  extern const Detector kDetector; \
  }
#include "report/diagnoses/causes.def"
#undef CAUSE

Detector::Side side_of_cause(std::string_view id);

/// The symptoms of the causes that lie on the host.
std::vector<Symptom> find_host_symptoms(const Job& job, const Replay& replay);

/// The cause on the host that best explains `idle_ms`. Nothing if the launches themselves do.
std::optional<Symptom> cause_of_idleness(const Job& job, const Replay& replay, double idle_ms);

/// The causes that cost a noticeable part of the step, costliest first. One whose cost may be only
/// waiting for missing ranks is added to `unpriced` instead.
std::vector<Diagnosis> diagnose(const Job& job, const Replay& replay, std::vector<Note>& unpriced);

}  // namespace ridgeline
