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
  Symptom symptom{.cost_ms = found->saved_ms,
                  .place = found->origin->describe(),
                  .bound = "input",
                  .why_idle = ", waiting for the data loader."};
  if (!job.program.loader.has_workers) {
    symptom.evidence = fmt::format("the main process spends {} per step loading its batch",
                                   format_ms(found->host_ms));
    symptom.how =
        job.program.loader.is_data_on_gpu
            ? HowTo("gpu-data makes whole batches already, so only a larger batch would help.")
            : HowTo(AdviceKind::kAddWorkers, "Give the DataLoader workers, with num_workers.");
    return symptom;
  }
  Program never_waits = job.program;
  never_waits.loader.period_ns = 0;
  if (2 * saving_ms(job, replay, never_waits) >= found->saved_ms) {
    symptom.evidence = "the loader's workers deliver batches more slowly than the step uses them";
    symptom.how = HowTo(AdviceKind::kMoreWorkers,
                        "Raise the DataLoader's num_workers, or make each sample cheaper to load.");
  } else {
    symptom.evidence = fmt::format(
        "the loader's workers keep up, but the main process spends {} per step receiving their "
        "batch",
        format_ms(found->host_ms));
    symptom.how =
        "Send fewer and smaller tensors, such as uint8 images. More workers will not help.";
    symptom.why_idle = " while the host receives each batch from the loader's workers.";
  }
  return symptom;
}

}  // namespace

const Detector kDetector{"input", detect};

}  // namespace ridgeline::diagnoses::input
