#include <fmt/core.h>

#include "base/units.h"
#include "report/diagnoses/cause.h"
#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::input {
namespace {

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  const std::optional<Removal> found = remove_actions(
      job, replay,
      [](const Op&, const Action& action) { return action.kind == Action::Kind::kLoad; });
  if (!found) return std::nullopt;
  const bool has_workers = job.program.loader.has_workers;
  return Symptom{
      .cost_ms = found->saved_ms,
      .evidence = has_workers
                      ? "the loader's workers deliver batches more slowly than the step uses them"
                      : fmt::format("the main process spends {} a step making its batch",
                                    format_ms(found->host_ms)),
      .place = found->origin->describe(),
      .how = has_workers ? "Raise the DataLoader's num_workers, or make each item cheaper."
                         : "Give the DataLoader workers, with num_workers.",
      .bound = "input",
      .why_idle = ", waiting for the data loader."};
}

}  // namespace

const Detector kDetector{"input", detect};

}  // namespace ridgeline::diagnoses::input
