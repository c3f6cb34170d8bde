#include "machine/cost/streaming_time.h"

#include <algorithm>
#include <cmath>

#include "machine/cost/family.h"
#include "machine/hardware/rates.h"

namespace ridgeline {
namespace {

constexpr double kStreamingOverlap = 3;
constexpr double kUsualWidth = 2048;
constexpr double kBlockHoldsBytes = 100'000;  // in registers and shared memory
constexpr double kBlocksOnSm = 2;

struct Demand {
  double bytes = 0;
  double cycles = 0;       // on all SMs together
  double lone_cycles = 0;  // of one block
  double floor_ns = 0;     // beyond that of a plain kernel
};

/// What share of a block's stretch must come from memory again, on a second pass over it.
double share_read_again(double stretch_bytes, double stretches, const Gpu& gpu) {
  if (stretch_bytes <= kBlockHoldsBytes / 2) return 0;
  return std::min(1.0,
                  stretch_bytes * std::min(stretches, kBlocksOnSm * gpu.sms) / cache_bytes(gpu));
}

Demand batch_norm_demand(const Work& work, const Gpu& gpu, const Constants& constants) {
  const double elements = work.elements();
  const double read_bytes = work.bytes() * (work.is_backward ? 2.0 / 3 : 0.5);
  const bool is_native = work.dtype == Dtype::kBf16;
  if (work.is_channels_last || work.width == 0) {
    const double cycles =
        is_native ? constants.batch_norm_half_cycles : constants.batch_norm_cycles;
    return {work.bytes() + read_bytes, elements * cycles, 0, constants.batch_norm_floor_ns};
  }
  const double again = is_native ? 1 : share_read_again(read_bytes / work.width, work.width, gpu);
  const double lone = work.is_backward ? constants.channel_backward_cycles
                                       : constants.channel_cycles * (is_native ? 1.5 : 1);
  // A channel that stays in the cache is answered in about half the time.
  const double latency =
      std::lerp(is_native ? 1 : 0.5, 1.0, std::min(1.0, read_bytes / cache_bytes(gpu)));
  const double waves = std::max(1.0, work.width / (kBlocksOnSm * gpu.sms));
  return {
      work.bytes() + again * read_bytes,
      elements * (is_native ? constants.batch_norm_nchw_half_cycles : constants.batch_norm_cycles),
      elements / work.width * lone * latency * waves, constants.batch_norm_floor_ns / 3};
}

Demand row_demand(const Work& work, const Gpu& gpu, const Constants& constants) {
  const double elements = work.elements();
  const double width = work.width > 0 ? work.width : kUsualWidth;
  const double rows = elements / width;
  if (work.op_class == OpClass::kSoftmax) {
    const double row_bytes = width * element_bytes(work.dtype);
    const double again = share_read_again(row_bytes, rows, gpu) * constants.softmax_rereads;
    return {work.bytes() + again * rows * row_bytes * (work.is_backward ? 0.6 : 1),
            elements * constants.softmax_cycles, 0, constants.strided_floor_ns};
  }
  const double lone_cycles = work.width * constants.lone_row_cycles;
  if (!work.is_backward)
    return {work.bytes(), elements * constants.norm_cycles + rows * constants.row_cycles,
            lone_cycles, constants.strided_floor_ns};
  // A second kernel reads both inputs again, for the gradients of the gain and the bias.
  return {work.bytes() * 5 / 3,
          elements * constants.norm_backward_cycles + rows * constants.row_cycles, lone_cycles,
          constants.kernel_floor_ns};
}

Demand depthwise_demand(const Work& work, const Constants& constants) {
  constexpr double kUsualTaps = 9;
  // A larger filter reuses more of what a thread has loaded.
  const double taps = std::sqrt(kUsualTaps * work.taps);
  const double results = work.matmul.batch * work.matmul.m * work.matmul.n;
  const bool is_last = work.is_channels_last;
  if (!work.is_backward) {
    const double cycles = is_last ? constants.depthwise_last_cycles : constants.depthwise_cycles;
    return {work.bytes(), results * taps * cycles};
  }
  // The input's gradient visits every tap of every input, whatever the stride.
  double cycles = (results + work.elements()) * taps *
                  (is_last ? constants.depthwise_last_cycles : constants.depthwise_backward_cycles);
  // cuDNN has no fast kernel for the gradient of a larger filter in fp32.
  constexpr double kSlowGradientCycles = 1.1;
  if (is_last && !is_half(work.dtype) && work.taps > kUsualTaps)
    cycles += results * work.taps * kSlowGradientCycles;
  return {work.bytes() + work.reads[0].bytes(), cycles, 0, 2 * constants.kernel_floor_ns};
}

Demand reduction_demand(const Work& work, const Constants& constants) {
  // Blocks that share a result must meet, unless one can take a whole row.
  constexpr double kOneBlockElements = 16'384;
  const double shared = work.width > 0 ? work.width : work.elements();
  return {work.bytes(), work.elements() * constants.reduction_cycles, 0,
          constants.strided_floor_ns +
              constants.reduction_floor_ns * shared / (shared + kOneBlockElements)};
}

Demand elementwise_demand(const Work& work, const Constants& constants) {
  if (!work.is_strided)
    return {work.bytes(), work.has_slow_math ? work.elements() * constants.slow_math_cycles : 0};
  // To both convert and broadcast takes the most general kernel.
  constexpr double kGeneralStretch = 1.7;
  const bool is_general = work.reads.size() == 2 && work.reads[0].dtype != work.reads[1].dtype &&
                          work.reads[0].elements != work.reads[1].elements;
  return {work.bytes(),
          work.elements() * constants.strided_cycles * (is_general ? kGeneralStretch : 1), 0,
          constants.strided_floor_ns};
}

Demand demand_of(const Work& work, const Gpu& gpu, const Constants& constants) {
  const double elements = work.elements();
  switch (work.op_class) {
    case OpClass::kNorm:
      if (work.form == Form::kBatchStatistics) return batch_norm_demand(work, gpu, constants);
      if (work.form != Form::kBatchScale) return row_demand(work, gpu, constants);
      // In NCHW each channel of each image has a block.
      return {work.bytes(),
              std::max(elements * constants.batch_scale_cycles,
                       work.is_channels_last ? 0 : elements / work.taps * constants.row_cycles / 2),
              0, constants.strided_floor_ns};
    case OpClass::kSoftmax: return row_demand(work, gpu, constants);
    case OpClass::kConvolution: return depthwise_demand(work, constants);
    case OpClass::kReduction: return reduction_demand(work, constants);
    case OpClass::kPooling:
      if (work.is_backward) return {work.bytes(), elements * constants.pooling_backward_cycles};
      return {work.bytes(),
              (work.writes.empty() ? elements : work.writes[0].elements) *
                  (constants.pooling_cycles + work.taps * constants.pooling_tap_cycles)};
    case OpClass::kCompiled:
      return {work.bytes() * constants.streaming_efficiency /
              constants.triton_bandwidth_efficiency};
    case OpClass::kEmbedding: return {work.bytes(), 0, 0, constants.strided_floor_ns};
    default: return elementwise_demand(work, constants);
  }
}

}  // namespace

double moving_ns(double bytes, const Gpu& gpu, const Constants& constants) {
  const double cached_bytes = std::min(bytes, constants.cached_share * cache_bytes(gpu));
  // The cache's rate follows the SMs, and not the memory behind it.
  const double memory_rate = memory_bytes_per_ns(gpu) * constants.streaming_efficiency;
  const double cache_rate =
      std::max(memory_rate, cache_bytes_per_ns(gpu) * constants.cached_efficiency);
  return (bytes - cached_bytes) / memory_rate + cached_bytes / cache_rate;
}

double streaming_time_ns(const Work& work, const Gpu& gpu, const Constants& constants) {
  const Demand demand = demand_of(work, gpu, constants);
  // An optimiser's tensors were last touched a step ago, and its blocks run in short waves.
  const double memory_ns =
      work.op_class == OpClass::kOptimizer
          ? demand.bytes / (memory_bytes_per_ns(gpu) * constants.bandwidth_efficiency)
          : moving_ns(demand.bytes, gpu, constants);
  const double core_ns =
      std::max(demand.cycles / sm_cycles_per_ns(gpu), demand.lone_cycles / gpu.boost_mhz * 1e3);
  return demand.floor_ns + overlapped(memory_ns, core_ns, kStreamingOverlap);
}

}  // namespace ridgeline
