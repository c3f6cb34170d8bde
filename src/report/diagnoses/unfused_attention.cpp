#include <fmt/core.h>

#include "base/lists.h"
#include "base/units.h"
#include "job/editing.h"
#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::unfused_attention {
namespace {

bool has_fallen_back(const Op& op) {
  return op.is(OpClass::kSoftmax) && op.called == "aten::scaled_dot_product_attention";
}

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  if (!any_in(job.program.ops, has_fallen_back)) return std::nullopt;
  return Symptom{
      .cost_ms = saving_ms(job, replay, fixes::fused_attention::kFix),
      .evidence = fmt::format("scaled_dot_product_attention takes its math fallback in {} per "
                              "step, and writes out the scores",
                              format_count(tally(job.program, has_fallen_back).ops, "call")),
      .place = place_of(job.program, has_fallen_back),
      .how =
          "Call it under sdpa_kernel(SDPBackend.FLASH_ATTENTION), which says what prevents it: the "
          "dtype, the mask, the head size or a backend that is turned off."};
}

}  // namespace

const Detector kDetector{"unfused-attention", detect, Detector::Side::kGpu};

}  // namespace ridgeline::diagnoses::unfused_attention
