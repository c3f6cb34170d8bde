#include "machine/cost/activity.h"

#include <algorithm>
#include <cmath>

#include "machine/cost/roofline.h"
#include "machine/hardware/rates.h"

namespace ridgeline {
namespace {

constexpr double kFullMemoryUse = 0.9;
constexpr double kSharpness = 4;
constexpr double kHalfHitCacheShare =
    0.3;  // an op this small finds half of its operands in the cache

/// Beside that of a plain streaming kernel.
double usual_memory_use(const KernelTraits& kernel) {
  if (is_matrix_class(kernel.op_class))
    return kernel.is_skinny && kernel.op_class != OpClass::kConvolution ? 1 : 0.2;
  switch (kernel.op_class) {
    case OpClass::kNorm:
    case OpClass::kReduction:
    case OpClass::kOther: return 0.45;
    case OpClass::kPooling: return 0.1;
    default: return kernel.is_strided ? 0.35 : 1;
  }
}

}  // namespace

Activity activity_of(const KernelTraits& kernel, const Work& work, double time_ns, double op_ns,
                     const Gpu& gpu, const Family& family) {
  if (kernel.op_class == OpClass::kTransfer || kernel.op_class == OpClass::kCommunication)
    return {time_ns};
  Activity activity{time_ns, true};
  if (work.is_modelled() && op_ns > 0) {
    const Roof roof = roof_of(work, gpu);
    const bool is_tensor = peak_flop_per_ns(work, gpu) > vector_flop_per_ns(gpu, work.dtype);
    (is_tensor ? activity.tensor : activity.vector) = std::min(1.0, roof.compute_ns / op_ns);
    // Weights come from memory however small they are: they were last read a step ago.
    double weight_bytes = 0;
    for (const Operand& read : work.reads) weight_bytes += read.is_weight ? read.bytes() : 0;
    const double cached =
        1 / (1 + std::pow(work.bytes() / (kHalfHitCacheShare * cache_bytes(gpu)), 2));
    const double bytes = work.bytes() - cached * (work.bytes() - weight_bytes);
    activity.memory = std::min(1.0, bytes / memory_bytes_per_ns(gpu) / op_ns);
    return activity;
  }
  const double filled =
      time_ns * time_ns / (time_ns * time_ns + family.blind_ramp_ns * family.blind_ramp_ns);
  const bool multiplies = is_matrix_class(kernel.op_class) && !kernel.is_skinny;
  if (multiplies)
    (kernel.uses_tensor_cores.value_or(true) ? activity.tensor : activity.vector) =
        family.blind_tensor_use * filled;
  activity.memory = std::min(1.0, family.blind_memory_use * filled * usual_memory_use(kernel));
  return activity;
}

double memory_share(const Activity& activity) {
  return std::min(1.0, activity.memory / kFullMemoryUse);
}

double time_ratio(const Activity& activity, double memory_ratio, double core_ratio, const Gpu& gpu,
                  const Family& family) {
  if (!activity.is_kernel) return 1;
  const double memory = memory_share(activity);
  const double crossbar = activity.memory * memory_bytes_per_ns(gpu) /
                          (family.crossbar_bytes_per_cycle * sm_cycles_per_ns(gpu));
  const double core =
      std::max(std::sqrt(std::sqrt(1 - memory * memory * memory * memory)), crossbar);
  return overlapped(memory * memory_ratio, core * core_ratio, kSharpness) /
         overlapped(memory, core, kSharpness);
}

}  // namespace ridgeline
