#include <fmt/core.h>

#include <cmath>

#include "base/numbers.h"
#include "base/units.h"
#include "job/gradients.h"
#include "predict/fixes/fix.h"

namespace ridgeline::fixes::bucket_size {
namespace {

RewriteResult rewrite(Job& job, double amount) {
  Program& program = job.program;
  constexpr double kBuckets =
      12;  // few enough to amortise latency, and the last one is still short
  Reductions reductions = find_reductions(program);
  if (reductions.launches.empty()) return nothing_to_do(kNoReductions);
  if (reductions.late_ns >= reductions.time_ns / 2 && reductions.late_ns > 0)
    return nothing_to_do("gradients are not reduced in buckets; apply overlap-communication first");
  if (reductions.launches[0]->exchange.op != Collective::kAllReduce)
    return nothing_to_do("a sharded model's buckets are its layers");
  if (reductions.bytes == 0)
    return {RewriteResult::Status::kCannotTell,
            "the collectives have no sizes: record with record_shapes=True"};
  const double mib =
      amount > 0 ? amount
                 : std::clamp(std::round(reductions.bytes / kBytesPerMib / kBuckets), 2.0, 500.0);
  const std::string evidence =
      fmt::format("{} of gradients go in {}", format_bytes(reductions.bytes),
                  format_count(static_cast<double>(reductions.launches.size()), "bucket"));
  rebucket(program, reductions, mib * kBytesPerMib);
  return applied(evidence,
                 HowTo(AdviceKind::kBucketSize,
                       fmt::format("DistributedDataParallel(model, bucket_cap_mb={:g})", mib), mib),
                 "Each bucket costs 20 us, and moves at the best recorded rate.");
}

}  // namespace

const Fix kFix{
    .id = "bucket-size",
    .rewrite = rewrite,
    .needs = Needs::kCollectives,
    .amount = "MIB",
    .predicts = "regroups the gradients, by default into 12 buckets",
    .charges = "20 us for each",
};

}  // namespace ridgeline::fixes::bucket_size
