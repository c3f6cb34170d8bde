#include <fmt/core.h>

#include <unordered_set>

#include "base/text.h"
#include "base/units.h"
#include "job/editing.h"
#include "report/diagnoses/removal.h"

namespace ridgeline::diagnoses::needless_bias {
namespace {

bool adds_bias(const Op& op) {
  return op.name == "aten::add_" && contains(op.called, "conv") && op.sequence != kNone;
}

/// cuDNN's convolution has no bias, so PyTorch adds it with a kernel of its own. A batch norm
/// straight after subtracts it again.
std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  constexpr double kSmall = 0.01;  // of the convolution's result
  std::unordered_set<uint32_t> sequences;
  const Op* bias = nullptr;
  for (const Op& op : job.program.ops) {
    // A batch norm first counts its batches and clears its statistics, in small tensors.
    if (!op.is_modelled() ||
        (bias != nullptr && op.work->elements() < kSmall * bias->work->elements()))
      continue;
    if (bias != nullptr && op.work->form == Form::kBatchStatistics &&
        op.called == "aten::batch_norm" && op.work->elements() == bias->work->elements())
      sequences.insert(bias->sequence);
    bias = adds_bias(op) ? &op : nullptr;
  }
  if (sequences.empty()) return std::nullopt;
  const auto is_for_bias = [&](const Op& op) {
    return sequences.contains(op.sequence) &&
           (op.pass == Pass::kBackward ? op.name == "aten::sum" : adds_bias(op));
  };
  Program unbiased = job.program;
  for (Op& op : unbiased.ops) {
    if (is_for_bias(op)) op.drop();
  }
  return Symptom{
      .cost_ms = saving_ms(job, replay, unbiased),
      .evidence = fmt::format("the bias of {} has no effect, because a batch norm follows",
                              format_count(static_cast<double>(sequences.size()), "convolution")),
      .place = place_of(job.program, is_for_bias),
      .how = "Build them with bias=False."};
}

}  // namespace

const Detector kDetector{"needless-bias", detect, Detector::Side::kGpu};

}  // namespace ridgeline::diagnoses::needless_bias
