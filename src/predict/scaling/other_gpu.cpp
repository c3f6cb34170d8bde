#include "predict/scaling/other_gpu.h"

#include <fmt/core.h>

#include <cmath>

#include "job/editing.h"
#include "machine/cost/constants.h"
#include "machine/cost/kernel_time.h"
#include "machine/cost/roofline.h"
#include "machine/cost/tuned_kernels.h"
#include "machine/hardware/rates.h"
#include "machine/simulator/power_limit.h"

namespace ridgeline {
namespace {

constexpr double kFillsGpuNs = 5000;  // a shorter kernel gains nothing from more SMs
// Of the time that the bus does not account for, this much waits for loads, which a faster memory
// also answers somewhat sooner. Read from kernels that ran on both an H100 and an H200.
constexpr double kLatencyShare = 0.25;

Dtype type_there(Dtype dtype, const Gpu& to) {
  return dtype == Dtype::kBf16 && tensor_flop_per_ns(to, dtype) == 0 ? Dtype::kFp16 : dtype;
}

double rate_of(Dtype dtype, const Gpu& gpu) {
  return std::max(tensor_flop_per_ns(gpu, dtype), vector_flop_per_ns(gpu, dtype));
}

double kernel_ratio(const Op& op, const Action& launch, const Machine& from, const Gpu& to) {
  const Gpu& here = *from.gpu;
  const Work& work = *op.work;
  const Dtype dtype = work.is_modelled()                       ? work.dtype
                      : launch.traits.dtype != Dtype::kUnknown ? launch.traits.dtype
                                                               : Dtype::kFp16;
  const bool multiplies =
      is_matrix_class(launch.traits.op_class) ||
      (is_matrix_class(work.op_class) && launch.traits.op_class == OpClass::kOther);
  // The rest of a generation's constants tell of its serving library, which this job does not use.
  Family there = from.family();
  there.gemm_half_share = family_of(to).gemm_half_share;
  there.gemm_8_bit_share = family_of(to).gemm_8_bit_share;
  if (multiplies && op.is(OpClass::kGemm) && work.form == Form::kPlain && is_half(dtype) &&
      work.matmul.flop() > 0)
    return tuned_gemm_ns(work.matmul, type_there(dtype, to), to, there) /
           tuned_gemm_ns(work.matmul, dtype, here, from.family());

  Activity activity = activity_of(op, launch, launch.gpu_ns, op.gpu_ns(), from);
  // A change of layout has traffic of its own, which its convolution's bytes leave out.
  constexpr double kLayoutMemoryUse = 0.45;
  if (launch.traits.changes_layout)
    activity = {.time_ns = launch.gpu_ns, .is_kernel = true, .memory = kLayoutMemoryUse};
  const double wide = multiplies && !launch.traits.is_skinny
                          ? rate_of(dtype, here) / rate_of(type_there(dtype, to), to)
                          : sm_cycles_per_ns(here) / sm_cycles_per_ns(to);
  const double core =
      std::lerp(here.boost_mhz / to.boost_mhz, wide, launch.gpu_ns / (launch.gpu_ns + kFillsGpuNs));
  const double memory = here.memory_gb_s / to.memory_gb_s;
  // A matmul's loads are pipelined, so it feels only the slower of the two.
  if (launch.traits.op_class == OpClass::kGemm)
    return time_ratio(activity, memory, core, here, from.family());
  const double latency = std::sqrt(std::clamp(memory, 0.5, 2.0));
  const double busiest_unit = std::max(activity.tensor, activity.vector);
  const double waiting = kLatencyShare * (1 - busiest_unit);
  const double by_traffic =
      std::max(busiest_unit * core,
               std::lerp(std::lerp(core, latency, waiting), memory, memory_share(activity)));
  if (!work.is_modelled() || (is_matrix_class(work.op_class) && !is_depthwise(work)))
    return by_traffic;
  // Traffic alone cannot show that a kernel is also near its limit of instructions. Its model can.
  return std::sqrt(by_traffic * kernel_time_ns(work, 1, to, from.constants) /
                   kernel_time_ns(work, 1, here, from.constants));
}

/// With coherent memory a kernel reads the host's pages in place: no staging, and nothing to wait
/// for.
void move_copy(Op& op, const Gpu& from, const Gpu& to) {
  const bool is_coherent = to.coherent_gb_s > from.coherent_gb_s;
  for (Action& action : op.actions) {
    if (action.traits.op_class != OpClass::kTransfer) continue;
    if (is_coherent && action.bytes > 0)
      action.gpu_ns = std::min(action.gpu_ns, action.bytes / to.coherent_gb_s);
    if (!is_coherent && !action.traits.is_pageable_copy)
      action.gpu_ns *= pcie_bytes_per_ns(from) / pcie_bytes_per_ns(to);
  }
  if (is_coherent && op.uploads())
    std::erase_if(op.actions,
                  [](const Action& action) { return action.kind == Action::Kind::kSync; });
}

}  // namespace

RewriteResult move_to_gpu(Job& job, const Gpu& to) {
  Program& program = job.program;
  const Machine from = job.machine;
  job.machine.gpu = to;
  Gpu same_cache = to;  // apply_memory_system sees to the cache
  same_cache.l2_mib = from.gpu->l2_mib;
  same_cache.l3_mib = from.gpu->l3_mib;
  RewriteResult outcome = applied("", "");
  outcome.basis = basis_of_move(to);
  const bool has_links = from.gpu->link_gb_s > 0 && to.link_gb_s > 0;
  double link_ratio = has_links ? from.gpu->link_gb_s / to.link_gb_s : 1;
  if (job.facts.misses_ranks && link_ratio < 1) {
    link_ratio = 1;
    outcome.assumption =
        "Collectives gain nothing from the faster link, since their time may be waiting for the "
        "ranks that are missing.";
  }
  std::string other_type;
  for (Op& op : program.ops) {
    const Op before = op;
    for (Action& action : op.actions) {
      const OpClass kind = action.traits.op_class;
      if (action.kind != Action::Kind::kLaunch || kind == OpClass::kTransfer) continue;
      const double ratio = kind == OpClass::kCommunication
                               ? link_ratio
                               : kernel_ratio(before, action, from, same_cache);
      action.gpu_ns *= ratio;
      action.uncertainty = std::max(
          action.uncertainty, kOtherGpuUncertainty * std::min(2.0, std::abs(std::log2(ratio))));
    }
    move_copy(op, *from.gpu, to);

    const Dtype dtype = op.work->dtype;
    if (!is_matrix_class(op.work->op_class) || tensor_flop_per_ns(to, dtype) > 0) continue;
    if (dtype == Dtype::kFp8 || dtype == Dtype::kFp4) {
      outcome.status = RewriteResult::Status::kBlocked;
      outcome.text = fmt::format("it has no {}, which the job uses", dtype_name(dtype));
    } else if (dtype == Dtype::kBf16 || dtype == Dtype::kTf32) {
      other_type = fmt::format("{} has no {}, so the job uses {} there.", to.name,
                               dtype_name(dtype), dtype == Dtype::kBf16 ? "fp16" : "fp32");
    }
  }
  if (!other_type.empty())
    outcome.assumption += (outcome.assumption.empty() ? "" : " ") + other_type;
  return outcome;
}

}  // namespace ridgeline
