#include <fmt/core.h>

#include "base/lists.h"
#include "base/units.h"
#include "job/editing.h"
#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::emulated_bf16 {
namespace {

bool is_bf16_matrix_op(const Op& op) {
  return op.is_modelled() && is_matrix_class(op.work->op_class) && op.work->dtype == Dtype::kBf16;
}

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  const std::optional<Gpu>& gpu = job.machine.gpu;
  if (!gpu || half_type(*gpu) != Dtype::kFp16 || !any_in(job.program.ops, is_bf16_matrix_op))
    return std::nullopt;
  Program native = job.program;
  for (Op& op : native.ops) {
    if (is_bf16_matrix_op(op)) set_float_type(op.edit_work(), Dtype::kFp16);
  }
  return Symptom{
      .cost_ms = saving_ms(job, replay, native),
      .evidence = fmt::format(
          "the {} has no bf16 in its tensor cores, so {} of GPU time goes to matmuls on CUDA cores",
          gpu->name, format_percent(tally(job.program, is_bf16_matrix_op).gpu_share)),
      .place = place_of(job.program, is_bf16_matrix_op),
      .how = "Use torch.float16, and train with torch.amp.GradScaler."};
}

}  // namespace

const Detector kDetector{"emulated-bf16", detect, Detector::Side::kGpu};

}  // namespace ridgeline::diagnoses::emulated_bf16
