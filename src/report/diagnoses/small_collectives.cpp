#include <fmt/core.h>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/units.h"
#include "job/editing.h"
#include "job/gradients.h"
#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::small_collectives {
namespace {

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  if (!job.program.trains() || !any_in(job.program.ops, [](const Op& op) {
        return op.work->op_class == OpClass::kCommunication;
      }))
    return std::nullopt;
  Program bucketed = job.program;
  Reductions reductions = find_reductions(bucketed);
  if (!reductions.are_unbucketed()) return std::nullopt;
  const auto count = static_cast<double>(reductions.launches.size());
  const std::string each = reductions.bytes > 0 ? format_bytes(reductions.bytes / count)
                                                : format_ms(reductions.time_ns / count / kNsPerMs);
  rebucket(bucketed, reductions, kUsualBucketBytes);
  return Symptom{
      .cost_ms = saving_ms(job, replay, bucketed),
      .evidence =
          fmt::format("a step makes {}, of {} each", format_count(count, "small all-reduce"), each),
      .place = place_of(job.program,
                        [](const Op& op) { return op.work->op_class == OpClass::kCommunication; }),
      .how =
          "Reduce gradients in buckets that overlap the backward pass, as DistributedDataParallel "
          "does with bucket_cap_mb=25."};
}

}  // namespace

const Detector kDetector{"small-collectives", detect, Detector::Side::kCollectives};

}  // namespace ridgeline::diagnoses::small_collectives
