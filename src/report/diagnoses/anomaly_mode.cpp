#include <fmt/core.h>

#include <algorithm>

#include "base/lists.h"
#include "base/units.h"
#include "job/editing.h"
#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::anomaly_mode {
namespace {

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  const auto checks = [](const Op& op) { return op.has(Overhead::kCheckingNans); };
  if (!any_in(job.program.ops, checks)) return std::nullopt;
  Program normal = without(job.program, Overhead::kCheckingNans);
  // Each node of the forward pass also keeps a Python traceback, which no event shows.
  const double usual_ns = normal.host_ns(2 * job.machine.constants.eager_op_host_ns);
  for (Op& op : normal.ops) {
    if (op.pass != Pass::kForward || op.sequence == kNone) continue;
    for (Action& action : op.actions) {
      if (action.kind == Action::Kind::kGlue || action.kind == Action::Kind::kLaunch)
        action.host_ns = std::min(action.host_ns, usual_ns);
    }
  }
  Symptom symptom = fixed_by(job, replay, std::move(normal));
  const double reads = tally(job.program, [&](const Op& op) {
                         return checks(op) && op.has(Action::Kind::kSync);
                       }).ops;
  symptom.evidence =
      fmt::format("autograd checks {} per step for NaN, with a sync for each, as anomaly mode does",
                  format_count(reads, "gradient"));
  symptom.how = "Remove torch.autograd.set_detect_anomaly(True), or Trainer(detect_anomaly=True).";
  symptom.bound = "sync";
  symptom.why_idle = " while autograd tests each gradient for NaN.";
  return symptom;
}

}  // namespace

const Detector kDetector{"anomaly-mode", detect};

}  // namespace ridgeline::diagnoses::anomaly_mode
