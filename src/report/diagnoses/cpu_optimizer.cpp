#include <fmt/core.h>

#include "base/numbers.h"
#include "base/units.h"
#include "machine/hardware/rates.h"
#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::cpu_optimizer {
namespace {

/// A fused Adam reads a weight, its gradient and two moments, and writes three of them.
constexpr double kPassesOverWeights = 7;

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  double gradient_bytes = 0;
  for (const Op& op : job.program.ops) {
    for (const Action& action : op.actions)
      gradient_bytes +=
          action.overhead == Overhead::kOptimizingOnCpu && !is_upload(action) ? action.bytes : 0;
  }
  // With no gradients from the GPU, it is some other model's optimiser.
  if (gradient_bytes == 0) return std::nullopt;
  std::optional<Symptom> found = symptom_of_overhead(job, replay, Overhead::kOptimizingOnCpu);
  if (!found) return std::nullopt;
  if (job.machine.gpu)
    found->cost_ms -=
        kPassesOverWeights * gradient_bytes / memory_bytes_per_ns(*job.machine.gpu) / kNsPerMs;
  found->evidence =
      fmt::format("the optimizer runs on the CPU, with {} of gradients copied to it per step",
                  format_bytes(gradient_bytes));
  if (found->place.empty()) found->place = job.program.optimizer;
  found->how =
      "If its state fits on the GPU, turn offloading off. If not, shard it over more GPUs, use an "
      "8-bit optimizer, or accumulate more batches for each update.";
  found->why_idle = " while the optimizer runs on the CPU.";
  return found;
}

}  // namespace

const Detector kDetector{"cpu-optimizer", detect};

}  // namespace ridgeline::diagnoses::cpu_optimizer
