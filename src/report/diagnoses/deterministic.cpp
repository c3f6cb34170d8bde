#include <fmt/core.h>

#include "base/units.h"
#include "job/editing.h"
#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::deterministic {
namespace {

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  const auto fills = [](const Op& op) { return op.has(Overhead::kFillingEmpty); };
  std::optional<Symptom> found = symptom_of_overhead(job, replay, Overhead::kFillingEmpty);
  if (!found) return std::nullopt;
  found->evidence = fmt::format("deterministic mode fills {} per step before they are written",
                                format_count(tally(job.program, fills).ops, "new tensor"));
  found->place = place_of(job.program, fills);
  found->how =
      "Set torch.utils.deterministic.fill_uninitialized_memory = False. Results stay the same "
      "unless the code reads what it never wrote.";
  found->bound = "";
  return found;
}

}  // namespace

const Detector kDetector{"deterministic", detect};

}  // namespace ridgeline::diagnoses::deterministic
