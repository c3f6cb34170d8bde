#include <fmt/core.h>

#include "base/units.h"
#include "job/editing.h"
#include "machine/cost/constants.h"
#include "machine/hardware/rates.h"
#include "predict/fixes/fix.h"
#include "predict/fixes/sync_remedies.h"

namespace ridgeline::fixes::pinned {
namespace {

constexpr double kUsualBytesPerNs = 24;

RewriteResult rewrite(Job& job, double /*amount*/) {
  Program& program = job.program;
  double copies = 0;
  double bytes = 0;
  bool copies_batch = false;
  for (Op& op : program.ops) {
    // Autograd's own copies are not the user's to change.
    if (!op.uploads() || op.pass != Pass::kForward) continue;
    bool is_slow = std::erase_if(op.actions,
                                 [](const Action& a) { return a.kind == Action::Kind::kSync; }) > 0;
    for (Action& action : op.actions) {
      if (!is_upload(action)) continue;
      if (action.traits.is_pageable_copy) {
        is_slow = true;
        const double staging_ns = action.gpu_ns;
        const double link_ns =
            kCopyFloorNs + action.bytes / (job.machine.gpu ? pcie_bytes_per_ns(*job.machine.gpu)
                                                           : kUsualBytesPerNs);
        if (action.bytes > 0) action.gpu_ns = std::min(action.gpu_ns, link_ns);
        action.uncertainty = kLinkUncertainty;
        action.traits.is_pageable_copy = false;
        action.name = "Memcpy HtoD (Pinned -> Device)";
        action.host_ns =
            std::min(action.host_ns, program.host_ns(2 * job.machine.constants.eager_op_host_ns));
        // The applier pins on the main thread: it takes a buffer, and fills it as the driver did.
        if (job.facts.has_models)
          action.host_ns +=
              staging_ns + program.host_ns(2 * job.machine.constants.eager_op_host_ns);
      }
      if (is_slow) bytes += action.bytes;
    }
    if (is_slow) ++copies;
    copies_batch |= is_slow && !is_in_model(op);
  }
  if (copies == 0) return nothing_to_do("no copy to the GPU blocks the host");
  RewriteResult outcome = applied(
      fmt::format("the host waits for {} to the GPU{}",
                  copies == 1 ? "a copy" : format_count(copies) + " copies",
                  bytes > 0 ? ", of " + format_bytes(bytes) : ""),
      copies_batch && has_loader(program)
          ? HowTo(AdviceKind::kPinMemory,
                  "DataLoader(..., pin_memory=True)\nbatch = batch.to(\"cuda\", non_blocking=True)")
          : "x = x.pin_memory().to(\"cuda\", non_blocking=True)  # or make it on the GPU",
      "Batches are pinned off the main thread, and the PCIe link runs at the GPU's full "
      "generation.");
  if (!job.facts.has_models) return validated(outcome);
  outcome.assumption = "The PCIe link runs at the GPU's full generation.";
  return outcome;
}

}  // namespace

const Fix kFix{
    .id = "pinned",
    .rewrite = rewrite,
    .concerns = [](const Op& op) { return op.uploads(); },
    .recipe = "overlapped-copies",
    .predicts = "copies at the rate of the GPU's own PCIe generation, with no sync",
    .charges = "from a recording by `run`, `--apply`'s copy into pinned memory",
};

}  // namespace ridgeline::fixes::pinned
