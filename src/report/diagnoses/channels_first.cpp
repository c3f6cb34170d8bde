#include <fmt/core.h>

#include "base/lists.h"
#include "base/text.h"
#include "base/units.h"
#include "job/editing.h"
#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::channels_first {
namespace {

bool is_native_depthwise(const Op& op) {
  return any_in(op.actions,
                [](const Action& action) { return contains(action.name, "conv_depthwise2d"); });
}

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  if (!any_in(job.program.ops, is_native_depthwise)) return std::nullopt;
  return Symptom{
      .cost_ms = saving_ms(job, replay, fixes::channels_last::kFix),
      .evidence = fmt::format("{} of GPU time is depthwise convolutions in NCHW, which run on "
                              "PyTorch's own kernels and not on cuDNN's",
                              format_percent(tally(job.program, is_native_depthwise).gpu_share)),
      .place = place_of(job.program, is_native_depthwise),
      .how = "Call .to(memory_format=torch.channels_last) on the model and on each batch."};
}

}  // namespace

const Detector kDetector{"channels-first", detect, Detector::Side::kGpu};

}  // namespace ridgeline::diagnoses::channels_first
