// The fixes that change how gradients are reduced.

#include <fmt/core.h>

#include <cmath>
#include <utility>

#include "base/numbers.h"
#include "base/units.h"
#include "changes/gradients.h"
#include "hardware/rates.h"

namespace ridgeline {
namespace {

constexpr double kUsualBucketBytes = 25 * kBytesPerMib;
constexpr const char* kNoReductions = "no gradients are reduced across ranks";

/// The recorded waiting for other ranks stays, in the first bucket.
void rebucket(Program& program, Reductions& reductions, double bucket_bytes) {
  constexpr double kBlindBuckets = 8;
  const Exchange exchange = reductions.launches[0]->exchange;
  double waiting_ns = reductions.time_ns;
  for (const Action* launch : reductions.launches)
    waiting_ns -= reductions.transfer_ns(launch->bytes);
  remove_reductions(program, reductions);
  if (reductions.bytes == 0)
    return reduce_in_buckets(program, exchange, 1, 1 / kBlindBuckets,
                             [&](double part) { return part * reductions.time_ns; });
  reduce_in_buckets(program, exchange, reductions.bytes, bucket_bytes, [&](double bytes) {
    return reductions.transfer_ns(bytes) + std::max(0.0, std::exchange(waiting_ns, 0));
  });
}

}  // namespace

Outcome overlap_communication(Program& program, const FixContext& /*context*/) {
  Reductions reductions = find_reductions(program);
  if (reductions.launches.empty()) return nothing_to_do(kNoReductions);
  if (reductions.late_ns < reductions.time_ns / 2)
    return nothing_to_do("gradients are reduced during the backward pass already");
  rebucket(program, reductions, kUsualBucketBytes);
  return applied(fmt::format("gradients are reduced only after the backward pass, for {}",
                             format_ms(reductions.late_ns / kNsPerMs)),
                 "model = DistributedDataParallel(model)  # in place of your own all_reduce; in "
                 "Megatron, --overlap-grad-reduce",
                 "Kernels and collectives do not slow each other when they overlap.");
}

Outcome bucket_size(Program& program, const FixContext& context) {
  constexpr double kBuckets =
      12;  // few enough to amortise latency, and the last one is still short
  Reductions reductions = find_reductions(program);
  if (reductions.launches.empty()) return nothing_to_do(kNoReductions);
  if (reductions.late_ns >= reductions.time_ns / 2 && reductions.late_ns > 0)
    return nothing_to_do("gradients are not reduced in buckets; overlap-communication comes first");
  if (reductions.launches[0]->exchange.op != Collective::kAllReduce)
    return nothing_to_do("a sharded model's buckets are its layers");
  if (reductions.bytes == 0)
    return {Outcome::Status::kCannotTell,
            "the collectives have no sizes: record with record_shapes=True"};
  const double mib =
      context.amount > 0
          ? context.amount
          : std::clamp(std::round(reductions.bytes / kBytesPerMib / kBuckets), 2.0, 500.0);
  const std::string evidence =
      fmt::format("{} of gradients go in {}", format_bytes(reductions.bytes),
                  format_count(static_cast<double>(reductions.launches.size()), "bucket"));
  rebucket(program, reductions, mib * kBytesPerMib);
  return applied(evidence, fmt::format("DistributedDataParallel(model, bucket_cap_mb={:g})", mib),
                 "Each bucket costs 20 us, and moves at the best recorded rate.");
}

Outcome gradient_compression(Program& program, const FixContext& context) {
  const Reductions reductions = find_reductions(program);
  if (reductions.launches.empty()) return nothing_to_do(kNoReductions);
  double wide_ns = 0;
  for (Action* launch : reductions.launches) {
    if (launch->exchange.dtype != Dtype::kFp32) continue;
    wide_ns += launch->gpu_ns;
    const double moving_ns =
        launch->bytes > 0 ? launch->bytes * reductions.ns_per_byte : launch->gpu_ns / 2;
    const double casts_ns =
        context.machine.gpu ? 3 * launch->bytes / memory_bytes_per_ns(*context.machine.gpu) : 0;
    launch->gpu_ns += casts_ns - moving_ns / 2;
    launch->bytes /= 2;
    launch->doubt = launch->bytes > 0 ? 0.15 : 0.3;
    launch->exchange.dtype = Dtype::kFp16;
  }
  if (wide_ns == 0) return nothing_to_do("gradients are not reduced in fp32");
  const bool has_bf16 =
      context.machine.gpu && tensor_flop_per_ns(*context.machine.gpu, Dtype::kBf16) > 0;
  return applied(
      fmt::format("fp32 gradients take {} to reduce", format_ms(wide_ns / kNsPerMs)),
      reductions.launches[0]->exchange.op == Collective::kAllReduce
          ? fmt::format("model.register_comm_hook(None, default_hooks.{}_compress_hook)",
                        has_bf16 ? "bf16" : "fp16")
          : "fully_shard(model, mp_policy=MixedPrecisionPolicy(reduce_dtype=torch.bfloat16))",
      "Half the bytes take half the transfer; waiting for other ranks stays.");
}

}  // namespace ridgeline
