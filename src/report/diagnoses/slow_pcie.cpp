#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "base/units.h"
#include "machine/hardware/rates.h"
#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::slow_pcie {
namespace {

/// Only a large copy of pinned memory shows the link's own rate.
bool shows_link(const Action& action) {
  constexpr double kLargeBytes = 1 << 20;
  return action.kind == Action::Kind::kLaunch && action.traits.op_class == OpClass::kTransfer &&
         contains(action.name, "Pinned") && action.bytes >= kLargeBytes && action.gpu_ns > 0;
}

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  constexpr double kFarBelow = 0.4;  // a slot of the generation before gives half
  if (!job.machine.gpu) return std::nullopt;
  const double usual = pcie_bytes_per_ns(*job.machine.gpu);
  double best = 0;
  for (const Op& op : job.program.ops) {
    for (const Action& action : op.actions) {
      if (shows_link(action)) best = std::max(best, action.bytes / action.gpu_ns);
    }
  }
  if (best == 0 || best > kFarBelow * usual) return std::nullopt;
  Program quick = job.program;
  for (Op& op : quick.ops) {
    for (Action& action : op.actions) action.time_scale *= shows_link(action) ? best / usual : 1;
  }
  return Symptom{
      .cost_ms = saving_ms(job, replay, quick),
      .evidence = fmt::format("copies of pinned memory reach {} GB/s at best, where this GPU's "
                              "PCIe link gives about {:g} with all 16 lanes",
                              format_figure(best), usual),
      .how =
          fmt::format("Run {} under load. Check the slot, any riser, and what shares the link.",
                      is_amd(*job.machine.gpu)
                          ? "amd-smi metric --pcie"
                          : "nvidia-smi --query-gpu=pcie.link.gen.current,pcie.link.width.current "
                            "--format=csv")};
}

}  // namespace

const Detector kDetector{"slow-pcie", detect, Detector::Side::kGpu};

}  // namespace ridgeline::diagnoses::slow_pcie
