#include <fmt/core.h>

#include <algorithm>

#include "base/numbers.h"
#include "base/units.h"
#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::slow_steps {
namespace {

bool is_unnamed(const Pause& pause) {
  return pause.kind == Pause::Kind::kSlowSteps && pause.overhead == Overhead::kNothing;
}

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  const auto pause = std::ranges::find_if(job.program.pauses, is_unnamed);
  if (pause == job.program.pauses.end()) return std::nullopt;
  const double cost_ms = pause->ns / kNsPerMs;
  const double usual_ms = replay.step_ms() - replay.paused_ms();
  return Symptom{.cost_ms = cost_ms,
                 .evidence = fmt::format(
                     "there are slow steps, {} of {}, which take {} where the rest take {}",
                     format_count(pause->slow_steps), format_count(pause->all_steps),
                     format_ms(usual_ms + cost_ms * pause->all_steps / pause->slow_steps),
                     format_ms(usual_ms)),
                 .place = pause->origin->describe(),
                 .how =
                     "Do that work less often, in the background or on the GPU. `ridgeline run` "
                     "counts it over a whole run, and finds its line.",
                 .bound = "host",
                 .why_idle = ", mostly in a few slow steps."};
}

}  // namespace

const Detector kDetector{"slow-steps", detect};

}  // namespace ridgeline::diagnoses::slow_steps
