#include <fmt/core.h>

#include <algorithm>

#include "base/lists.h"
#include "base/units.h"
#include "job/editing.h"
#include "machine/hardware/rates.h"
#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::fp64 {
namespace {

bool is_wide(const Op& op) { return op.is_modelled() && op.work->dtype == Dtype::kFp64; }

/// With no shapes, a matmul's kernel still names its type.
bool is_wide_matmul(const Action& action) {
  return action.traits.op_class == OpClass::kGemm && action.traits.dtype == Dtype::kFp64;
}

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  const auto concerns = [](const Op& op) {
    return is_wide(op) || any_in(op.actions, is_wide_matmul);
  };
  // Other programs than PyTorch's mostly choose fp64 on purpose.
  if (!job.machine.gpu || !job.facts.is_pytorch || !any_in(job.program.ops, concerns))
    return std::nullopt;
  const Gpu& gpu = *job.machine.gpu;
  const double rate =
      std::max(tensor_flop_per_ns(gpu, Dtype::kFp64), vector_flop_per_ns(gpu, Dtype::kFp64)) /
      vector_flop_per_ns(gpu, Dtype::kFp32);
  Program narrow = job.program;
  for (Op& op : narrow.ops) {
    if (is_wide(op)) {
      set_float_type(op.edit_work(), Dtype::kFp32);
      continue;
    }
    for (Action& action : op.actions) action.time_scale *= is_wide_matmul(action) ? rate : 1;
  }
  // What makes the first such tensor is the place to fix.
  const Op& first = *std::ranges::find_if(job.program.ops, concerns);
  return Symptom{
      .cost_ms = saving_ms(job, replay, narrow),
      .evidence = fmt::format(
          "{} of GPU time is in double precision, which moves twice the bytes of fp32{}",
          format_percent(tally(job.program, concerns).gpu_share),
          rate < 0.75 ? fmt::format(" and here runs at 1/{:.0f} of its rate", 1 / rate) : ""),
      .place = first.place(),
      .how =
          "Unless you need it, call .float() there. NumPy's arrays are float64 by default, and "
          "autocast leaves that type alone."};
}

}  // namespace

const Detector kDetector{"fp64", detect, Detector::Side::kGpu};

}  // namespace ridgeline::diagnoses::fp64
