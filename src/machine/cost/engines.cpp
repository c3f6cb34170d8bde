#include "machine/cost/engines.h"

#include <array>
#include <cmath>
#include <tuple>

#include "machine/cost/kernel_time.h"
#include "machine/cost/tuned_kernels.h"
#include "machine/hardware/rates.h"

namespace ridgeline {
namespace {

/// The largest of so many normal draws, in deviations.
double slowest_of(double count) { return std::sqrt(2 * std::log(count)); }

}  // namespace

EngineCosts costs_of(Engine engine) {
  const auto server = static_cast<size_t>(std::min(engine, Engine::kFsdp));
  const size_t trainer = server - static_cast<size_t>(Engine::kMegatron);
  EngineCosts costs;
#define SERVING(name, estimate, fitted) costs.name = fitted;
#define TRAINING SERVING
#define SERVER(name, estimate, ...) \
  costs.name = serves(engine) ? std::array<double, 3>{__VA_ARGS__}[server] : 0;
#define TRAINER(name, estimate, ...) \
  costs.name = serves(engine) ? 0 : std::array<double, 4>{__VA_ARGS__}[trainer];
#include "machine/cost/engines.def"
  return costs;
}

Platform::Platform(Machine given, Cluster nodes, Engine which)
    : machine(std::move(given)), cluster(std::move(nodes)), engine(which), costs(costs_of(which)) {
  machine.gpu = as_linked(*machine.gpu, cluster);
}

double Platform::layer_collective_ns(Collective op, double bytes, Group group, bool trains) const {
  const bool overlaps = trains && op != Collective::kAllToAll && group.nodes == 1;
  return kernels().collective_ns(op, bytes, group) * (overlaps ? costs.exposed_share : 1);
}

double straggling(double gpus, const EngineCosts& costs) {
  constexpr double kGpusOfOneHost = 8;  // whose wait the kernels' times hold already
  return costs.step_scatter * std::max(0.0, slowest_of(gpus) - slowest_of(kGpusOfOneHost));
}

double stage_straggling(double stages, const EngineCosts& costs) {
  return costs.stage_scatter * slowest_of(stages);
}

EngineKernels::EngineKernels(Engine engine, const EngineCosts& costs, const Machine& machine)
    : engine_(engine),
      costs_(costs),
      gpu_(*machine.gpu),
      constants_(machine.constants),
      family_(machine.family()),
      short_kernel_ns_((serves(engine) ? costs.short_kernel_ns : constants_.kernel_floor_ns) *
                       (is_amd(gpu_) ? kAmdShortKernelStretch : 1)) {
  family_.gemm_cache_share = family_.decode_cache_share = 0;
  family_.fp8_scaling_ns = family_.other_scaling_ns = family_.scaling_row_ns = 0;
  family_.fp8_scaling_bytes = family_.other_scaling_bytes = family_.scaling_cycles = 0;
  family_.gemm_heat_stretch = 0;  // the governor sees to that
  if (!serves(engine)) return;
  // Rotating the new tokens and caching them are ops of their own here.
  family_.prefill_query_passes = family_.prefill_key_passes = 1;
  family_.prefill_head_cycles = family_.decode_head_cycles = 0;
  family_.decode_floor_ns = short_kernel_ns_;
  family_.gemm_floor_ns = costs.matmul_floor_ns * (is_amd(gpu_) ? kAmdShortKernelStretch : 1);
  family_.gemm_memory_share = family_.narrow_memory_share =
      costs.weight_stream_share / (is_amd(gpu_) ? kAmdStreamingStretch : 1);
  family_.gemm_8_bit_share /= costs.eight_bit_stretch;
}

double EngineKernels::time_ns(const Work& work) const {
  return serves(engine_) ? served_ns(work) : trained_ns(work);
}

double EngineKernels::matmul_ns(const Work& work) const {
  if (element_bytes(work.dtype) > 2) return kernel_time_ns(work, 1, gpu_, constants_);
  const Operand& second = work.reads[1];
  return tuned_gemm_ns(work.matmul, work.dtype, gpu_, family_,
                       second.is_weight ? second.dtype : work.dtype);
}

double EngineKernels::streaming_ns(const Work& work) const {
  return kernel_time_ns(work, 0, gpu_, constants_);
}

double EngineKernels::served_ns(const Work& work) const {
  if (work.op_class == OpClass::kAttention)
    return std::max(served_attention_ns(work),
                    work.bytes() / (memory_bytes_per_ns(gpu_) * family_.decode_memory_share));
  if (work.op_class != OpClass::kGemm) return short_kernel_ns_ + streaming_ns(work);
  double time_ns = matmul_ns(work);
  if (work.experts > 1) time_ns *= costs_.served_expert_stretch;
  if (work.experts == 1 && work.dtype == Dtype::kFp4)
    time_ns += costs_.fp4_extra_passes * work.reads[1].bytes() / memory_bytes_per_ns(gpu_);
  if (element_bytes(work.dtype) < 2)
    return time_ns + short_kernel_ns_ + 1.5 * work.reads[0].bytes() / memory_bytes_per_ns(gpu_);
  return work.reads[1].dtype == work.dtype ? time_ns : costs_.unpacking_stretch * time_ns;
}

double EngineKernels::served_attention_ns(const Work& work) const {
  constexpr double kMaxDrafts = 16;
  constexpr double kTileDepth = 128;
  if (!work.is_tuned) return 2 * short_kernel_ns_ + kernel_time_ns(work, 1, gpu_, constants_);
  const Matmul& p = work.matmul;
  AttentionShape shape{.queries = p.m,
                       .keys = p.n,
                       .heads = p.batch,
                       .kv_heads = work.reads[1].elements / (p.n * p.k),
                       .head_size = p.k,
                       .kv_dtype = work.reads[1].dtype,
                       .is_decode = p.m <= kMaxDrafts};
  if (shape.is_decode) return tuned_attention_ns(shape, gpu_, family_);
  // A window is like short prompts, each with half a window before it.
  if (p.n < p.m)
    std::tie(shape.batch, shape.queries, shape.keys) = std::tuple(p.m / p.n, p.n, 1.5 * p.n);
  shape.batch *= std::max(1.0, p.k / kTileDepth);
  shape.head_size = std::min(p.k, kTileDepth);
  return tuned_attention_ns(shape, gpu_, family_);
}

double EngineKernels::trained_ns(const Work& work) const {
  if (work.op_class == OpClass::kAttention) return trained_attention_ns(work);
  if (work.op_class == OpClass::kOptimizer) return kOptimizerStretch * streaming_ns(work);
  if (work.op_class != OpClass::kGemm)
    return short_kernel_ns_ + streaming_ns(work) * (work.experts > 1 ? costs_.routed_stream_stretch
                                                    : work.op_class == OpClass::kSoftmax
                                                        ? costs_.loss_stretch
                                                        : costs_.streaming_stretch);
  // A weight's gradient is added to the one that is kept. It reuses what the other two matmuls
  // narrowed.
  constexpr double kAddingBytes = 4;
  const double extra_bytes = work.writes[0].is_weight ? kAddingBytes * work.writes[0].elements
                             : element_bytes(work.dtype) < 2
                                 ? costs_.narrowing_bytes * work.reads[0].elements
                                 : 0;
  return matmul_ns(work) * costs_.trained_matmul_stretch *
             (work.experts > 1 ? costs_.trained_expert_stretch : 1) +
         extra_bytes / memory_bytes_per_ns(gpu_);
}

double EngineKernels::trained_attention_ns(const Work& work) const {
  constexpr double kTile = 128;
  constexpr double kSoftmaxDepth = 24;  // its cost, as more elements of a head
  constexpr double kAmpereFlopPerCycle = 2048;
  if (element_bytes(work.dtype) > 2) return kernel_time_ns(work, 1, gpu_, constants_);
  double peak =
      std::max(tensor_flop_per_ns(gpu_, Dtype::kFp16), vector_flop_per_ns(gpu_, work.dtype));
  // FlashAttention 2 has only Ampere's instructions. Megatron calls cuDNN, as all do on Blackwell.
  if (engine_ != Engine::kMegatron && compute_capability(gpu_) == 9)
    peak = std::min(peak, kAmpereFlopPerCycle * sm_cycles_per_ns(gpu_));
  const Matmul& p = work.matmul;
  return constants_.matrix_floor_ns + work.flop * (1 + kTile / p.n) * (1 + kSoftmaxDepth / p.k) *
                                          (is_amd(gpu_) ? kAmdAttentionStretch : 1) /
                                          (peak * costs_.attention_share);
}

double EngineKernels::collective_ns(Collective op, double bytes, Group group) const {
  if (group.gpus <= 1 || bytes <= 0) return 0;
  const double time_ns = ridgeline::collective_ns(op, bytes, group, gpu_, family_);
  if (!serves(engine_)) {
    if (op == Collective::kAllToAll) return time_ns * costs_.dispatch_stretch;
    if (group.nodes == 1 || op == Collective::kSendRecv) return time_ns;
    // Only an all-reduce has a tree to turn to.
    return time_ns + costs_.ring_step_ns * (op == Collective::kAllReduce ? 2 * std::log2(group.gpus)
                                                                         : group.gpus - 1);
  }
  const double link = direct_bytes_per_ns(gpu_, group.gpus) * family_.collective_share;
  if (op != Collective::kAllReduce || group.nodes > 1 || link == 0) return time_ns;
  // Each GPU reads all of every peer's buffer or, in two rounds, a part of it.
  const double round_ns = costs_.direct_reduce_ns * (is_amd(gpu_) ? kAmdShortKernelStretch : 1);
  return std::min({time_ns, round_ns + (group.gpus - 1) * bytes / link,
                   2 * round_ns + wire_bytes(op, bytes, group.gpus) / link});
}

}  // namespace ridgeline
