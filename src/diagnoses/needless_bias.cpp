#include <fmt/core.h>

#include <unordered_set>
#include <vector>

#include "base/text.h"
#include "base/units.h"
#include "diagnoses/removal.h"
#include "job/editing.h"

namespace ridgeline::diagnoses::needless_bias {
namespace {

/// cuDNN's convolution has no bias, so PyTorch adds it with a kernel of its own. A batch norm
/// straight after subtracts it again.
std::optional<Symptom> detect(const Job& job, const Replay& replay) {
  std::vector<size_t> launching;
  const std::vector<Op>& ops = job.program.ops;
  for (size_t i = 0; i < ops.size(); ++i) {
    // A batch norm first counts its batches, in a tensor of one element.
    if (ops[i].is_modelled() && ops[i].work->elements() > 1) launching.push_back(i);
  }
  std::unordered_set<uint32_t> sequences;
  for (size_t i = 2; i < launching.size(); ++i) {
    const Op& bias = ops[launching[i - 1]];
    const Op& norm = ops[launching[i]];
    if (ops[launching[i - 2]].is(OpClass::kConvolution) && bias.name == "aten::add_" &&
        contains(bias.called, "conv") && bias.sequence != kNone &&
        norm.work->form == Form::kBatchStatistics && norm.called == "aten::batch_norm" &&
        norm.work->elements() == bias.work->elements())
      sequences.insert(bias.sequence);
  }
  if (sequences.empty()) return std::nullopt;
  const auto is_for_bias = [&](const Op& op) {
    return sequences.contains(op.sequence) &&
           (op.pass == Pass::kBackward ? op.name == "aten::sum"
                                       : op.name == "aten::add_" && contains(op.called, "conv"));
  };
  Program unbiased = job.program;
  for (Op& op : unbiased.ops) {
    if (is_for_bias(op)) op.drop();
  }
  return Symptom{
      .cost_ms = saving_ms(job, replay, unbiased),
      .evidence = fmt::format("a batch norm takes out the bias of {} just before it",
                              format_count(static_cast<double>(sequences.size()), "convolution")),
      .place = place_of(job.program, is_for_bias),
      .how = "Build them with bias=False."};
}

}  // namespace

const Cause kCause{"needless-bias", detect, Cause::Lies::kOnGpu};

}  // namespace ridgeline::diagnoses::needless_bias
