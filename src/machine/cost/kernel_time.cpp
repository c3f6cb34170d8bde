#include "machine/cost/kernel_time.h"

#include <algorithm>
#include <cmath>

#include "machine/cost/constants.h"
#include "machine/cost/matrix_time.h"
#include "machine/cost/streaming_time.h"
#include "machine/cost/tuned_kernels.h"
#include "machine/hardware/rates.h"

namespace ridgeline {
namespace {

double tuned_ns(const Work& work, const Gpu& gpu) {
  const Matmul& p = work.matmul;
  if (work.op_class == OpClass::kGemm)
    return tuned_gemm_ns(p, work.dtype, gpu, family_of(gpu), work.reads[1].dtype);
  const double kv_heads =
      std::clamp(work.reads[1].elements / (p.n * p.k), 1.0, std::max(1.0, p.batch));
  return tuned_attention_ns(
      {1, p.m, p.n, p.batch, kv_heads, p.k, work.dtype, work.reads[1].dtype, p.m <= 1}, gpu,
      family_of(gpu));
}

bool runs_on_tensor_cores(const Work& work, const Gpu& gpu) {
  return is_matrix_class(work.op_class) && !is_depthwise(work) &&
         tensor_flop_per_ns(gpu, work.dtype) > 0;
}

bool is_same_kind_of_kernel(const Work& a, const Work& b, const Gpu& gpu) {
  const bool layout_picks_kernel = a.form == Form::kBatchStatistics || is_depthwise(a);
  return a.op_class == b.op_class && a.form == b.form &&
         runs_on_tensor_cores(a, gpu) == runs_on_tensor_cores(b, gpu) &&
         (!layout_picks_kernel || a.is_channels_last == b.is_channels_last) &&
         (a.op_class != OpClass::kGemm ||
          (is_aligned(a) == is_aligned(b) &&
           is_tiled_on_ordinary_cores(a, gpu) == is_tiled_on_ordinary_cores(b, gpu)));
}

}  // namespace

double kernel_time_ns(const Work& work, double kernels, const Gpu& gpu,
                      const Constants& constants) {
  if (work.is_tuned) return tuned_ns(work, gpu);
  const double floor_ns = kernels * constants.kernel_floor_ns;
  if (!is_matrix_class(work.op_class) || is_depthwise(work))
    return floor_ns + streaming_time_ns(work, gpu, constants);
  return floor_ns + constants.matrix_floor_ns - constants.kernel_floor_ns +
         matrix_time_ns(work, gpu, constants);
}

Estimate time_new_work(const Work& work, double kernels, const Gpu& gpu,
                       const Constants& constants) {
  const double ns = kernel_time_ns(work, kernels, gpu, constants);
  return {ns, kNewKernelUncertainty * ns};
}

Estimate retime(const Work& before, double measured_ns, const Work& after, double kernels,
                const Gpu& gpu, const Constants& constants) {
  const Estimate modelled = time_new_work(after, kernels, gpu, constants);
  if (!is_same_kind_of_kernel(before, after, gpu) || measured_ns <= 0) return modelled;
  const double before_ns = kernel_time_ns(before, kernels, gpu, constants);
  const double ramp_ns = 4 * kernels * constants.kernel_floor_ns;
  const double telling = before_ns * before_ns / (before_ns * before_ns + ramp_ns * ramp_ns);
  // A serving library picks other kernels for a much larger shape.
  const double likeness =
      after.is_tuned ? 1 / (1 + std::max(0.0, std::log2(modelled.ns / before_ns)) / 4) : 1;
  const double trust =
      likeness * (telling + (1 - telling) * std::min(1.0, before_ns / modelled.ns));
  const double ns = modelled.ns * std::pow(measured_ns / before_ns, trust);
  const double change = std::min(1.0, std::abs(std::log2(ns / measured_ns)));
  return {ns, ns * change * (trust * kRatioUncertainty + (1 - trust) * kNewKernelUncertainty)};
}

}  // namespace ridgeline
