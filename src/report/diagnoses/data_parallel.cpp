#include <fmt/core.h>

#include <algorithm>

#include "base/numbers.h"
#include "job/editing.h"
#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::data_parallel {
namespace {

/// What a process with one GPU would be left with. Its gradients must still be reduced.
Program with_own_process(Program program) {
  std::vector<double> launches_ns;
  for (const Op& op : program.ops) {
    if (op.launches()) launches_ns.push_back(op.host_ns());
  }
  // The other GPUs' threads, and the copying of modules, show as long waits between launches.
  const double usual_ns = 2 * median(launches_ns);
  for (Op& op : program.ops) {
    if (op.pass == Pass::kOptimizer || op.has(Action::Kind::kLoad) || op.uploads()) continue;
    if (is_one_of(op.called, {"Scatter", "Broadcast", "Gather"})) op.drop();
    if (&op == &program.ops.back()) continue;
    for (Action& action : op.actions) action.host_ns = std::min(action.host_ns, usual_ns);
  }
  return program;
}

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  if (job.program.threaded_gpus < 2) return std::nullopt;
  Symptom symptom = fixed_by(job, replay, with_own_process(job.program));
  symptom.evidence = fmt::format(
      "nn.DataParallel copies the model to {} GPUs in every step, and launches for all of them "
      "under one GIL",
      job.program.threaded_gpus);
  symptom.place = place_of(job.program, [](const Op& op) { return op.called == "Broadcast"; });
  symptom.how = "Use DistributedDataParallel, with a process for each GPU from torchrun.";
  symptom.bound = "host";
  symptom.why_idle = " while one process copies the model and launches for every GPU.";
  return symptom;
}

}  // namespace

const Detector kDetector{"data-parallel", detect};

}  // namespace ridgeline::diagnoses::data_parallel
