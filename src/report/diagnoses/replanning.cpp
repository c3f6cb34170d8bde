#include "job/replanning.h"

#include <fmt/core.h>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/units.h"
#include "job/editing.h"
#include "report/diagnoses/cause.h"
#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::replanning {
namespace {

std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  if (job.program.is_whole_trace || !any_in(job.program.ops, is_replanned)) return std::nullopt;
  Program planned = job.program;
  const double attention_ns = drop_plans(planned, "attention");
  const double convolution_ns = drop_plans(planned, "convolution");
  const bool is_attention = attention_ns > convolution_ns;
  const std::string what = is_attention ? "attention" : "convolutions";
  const double cost_ms = saving_ms(job, replay, planned);
  return Symptom{
      .cost_ms = cost_ms,
      .evidence = fmt::format("cuDNN takes {} per step to plan {} for shapes that it has not seen",
                              format_ms((attention_ns + convolution_ns) / kNsPerMs), what),
      .place = costliest_place(job.program,
                               [](const Op& op) { return is_replanned(op) ? op.host_ns() : 0; }),
      .how =
          is_attention
              ? "Call torch.backends.cuda.enable_cudnn_sdp(False), or pad batches to a few lengths."
              : HowTo(AdviceKind::kNoCudnnSearch,
                      "Set torch.backends.cudnn.benchmark = False, or keep the shapes fixed."),
      .bound = "host",
      .why_idle = " while cuDNN plans its " + what + " again for each shape.",
      .fixed = std::move(planned)};
}

}  // namespace

const Detector kDetector{"replanning", detect};

}  // namespace ridgeline::diagnoses::replanning
