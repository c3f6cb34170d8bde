#include "report/out_of_memory.h"

#include <cmath>

#include "base/lists.h"
#include "base/numbers.h"
#include "job/memory/fit.h"
#include "job/memory/footprint.h"
#include "predict/memory_remedies.h"

namespace ridgeline {
namespace {

constexpr double kUnseenShare =
    0.2;  // on top of the layers' activations: the head, and the backward pass's own
constexpr double kLogitCopies = 3;       // the log-softmax, and the gradients on either side of it
constexpr double kHalfSizeShare = 0.45;  // logits in 16 bits, perhaps less the last token

/// What the whole step would have needed, from how far it got.
class CrashedStep {
 public:
  explicit CrashedStep(const MemoryCrash& crash)
      : crash_(crash), trains_(mib("trainable_bytes") > 0 && crash.fact("trains") > 0) {
    const bool is_in_head = trains_ && mib("logit_bytes") > 0 && crash.fact("progress") >= 1 &&
                            (mib("held_logit_bytes") > 0 ||
                             mib("requested_bytes") > kHalfSizeShare * mib("logit_bytes"));
    const bool is_in_layers =
        !is_in_head && (crash.phase == "forward" || crash.phase == "backward");
    const double seen_mib = mib("activation_bytes") + (is_in_layers ? mib("requested_bytes") : 0) -
                            (is_in_head ? mib("held_logit_bytes") : 0);
    const double progress = std::clamp(crash.fact("progress"), 0.02, 1.0);
    // The layer that it died in counts as half done.
    const double unfinished = is_in_layers && crash.phase == "forward"
                                  ? std::min(progress / 2, share(0.5, crash.fact("layers")))
                                  : 0;
    layers_mib_ = std::max(0.0, seen_mib) / (progress - unfinished);
    head_mib_ = mib("logit_bytes") > 0
                    ? kLogitCopies * mib("logit_bytes") + kUnseenShare / 4 * layers_mib_
                    : kUnseenShare * layers_mib_;
    // What lasts from a layer lands in blocks that its larger tensors left, and strands the rest of
    // each.
    stranded_mib_ = mib("stranded_bytes") / progress;
    state_mib_ = std::max(mib("weight_bytes"), mib("model_bytes")) +
                 (trains_ ? mib("trainable_bytes") +
                                std::max(mib("optimizer_bytes"), mib("full_optimizer_bytes"))
                          : 0);
    batch_mib_ = trains_ ? layers_mib_ + head_mib_
                         : seen_mib * (1 + kUnseenShare) + mib("kv_cache_bytes") / progress;
    if (crash.phase == "optimizer") state_mib_ += mib("trainable_bytes");
  }

  double mib(std::string_view key) const { return crash_.fact(key) / kBytesPerMib; }
  double needed_mib() const { return state_mib_ + batch_mib_; }

  std::vector<MemoryRemedy> remedies() const {
    std::vector<MemoryRemedy> found;
    if (mib("reserved_bytes") - mib("allocated_bytes") > mib("requested_bytes") &&
        needed_mib() <= room_mib(mib("capacity_bytes")))
      found.push_back(describe_remedy({}, {.expands_segments = true}, needed_mib()));
    append(found, find_remedies({trains_, std::max(1.0, crash_.fact("batch"))},
                                std::bind_front(&CrashedStep::try_change, this)));
    return found;
  }

 private:
  std::optional<double> try_change(const MemoryChange& change) const {
    const double layers = crash_.fact("layers");
    const bool is_fp32 = mib("fp32_bytes") > mib("weight_bytes") / 2;
    if ((change.fuses_optimizer && crash_.phase != "optimizer") || (change.uses_bf16 && !is_fp32) ||
        (change.checkpoints && !(trains_ && layers > 2 && crash_.fact("checkpoints") == 0)))
      return std::nullopt;
    double state_mib = state_mib_ - (change.fuses_optimizer ? mib("trainable_bytes") : 0);
    // Each block keeps its input. The head is done with before the first block runs again.
    double batch_mib = change.checkpoints
                           ? 0.08 * layers_mib_ + std::max(head_mib_, 2 * layers_mib_ / layers)
                           : batch_mib_;
    if (change.uses_int4) state_mib *= mib("fp32_bytes") > 0 ? 0.17 : 0.33;
    if (change.uses_bf16) {
      state_mib /= 2;
      // A loss keeps its logits in fp32.
      batch_mib = (batch_mib + (trains_ ? kLogitCopies * mib("logit_bytes") : 0)) / 2;
    }
    const double peak_mib = state_mib / change.gpus + batch_mib / change.parts;
    const double stranded_mib = change.parts > 1 ? stranded_mib_ / change.parts : 0;
    if (peak_mib + stranded_mib > room_mib(mib("capacity_bytes"))) return std::nullopt;
    return peak_mib;
  }

  const MemoryCrash& crash_;
  bool trains_;
  double state_mib_ = 0;
  double layers_mib_ = 0;
  double head_mib_ = 0;
  double stranded_mib_ = 0;
  double batch_mib_ = 0;
};

}  // namespace

OutOfMemory explain_crash(const MemoryCrash& crash) {
  const CrashedStep step(crash);
  std::vector<LargeTensor> tensors;
  for (const auto& [op, bytes] : crash.tensors) tensors.push_back({op, "", bytes / kBytesPerMib});
  return {crash.phase,
          crash.source,
          step.mib("requested_bytes"),
          step.mib("capacity_bytes"),
          step.needed_mib(),
          {step.mib("weight_bytes"), step.mib("gradient_bytes"), step.mib("optimizer_bytes"),
           step.mib("activation_bytes"), step.mib("kv_cache_bytes"), 0,
           std::max(0.0, step.mib("reserved_bytes") - step.mib("allocated_bytes"))},
          largest_of(tensors),
          step.remedies()};
}

}  // namespace ridgeline
