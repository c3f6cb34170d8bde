#include "report/out_of_memory.h"

#include <fmt/core.h>

#include <cmath>

#include "base/lists.h"
#include "base/numbers.h"
#include "job/memory/fit.h"
#include "job/memory/footprint.h"
#include "predict/fixes/fix.h"

namespace ridgeline {
namespace {

constexpr double kUnseenShare =
    0.2;  // on top of the layers' activations: the head, and the backward pass's own
constexpr double kLogitCopies = 3;       // the log-softmax, and the gradients on either side of it
constexpr double kHalfSizeShare = 0.45;  // logits in 16 bits, perhaps less the last token
constexpr double kMaxParts = 1024;

class OomAdvisor {
 public:
  explicit OomAdvisor(const MemoryCrash& crash)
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
    const auto offer = [&](std::string_view id, double peak_mib, std::string cost,
                           std::string how) {
      if (peak_mib <= room_mib())
        found.push_back({std::string(id), peak_mib, std::move(cost), std::move(how)});
    };
    if (mib("reserved_bytes") - mib("allocated_bytes") > mib("requested_bytes"))
      offer("expandable-segments", needed_mib(), "nothing",
            "export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True");
    if (crash_.phase == "optimizer")
      offer(fixes::fused_optimizer::kFix.id, needed_mib() - mib("trainable_bytes"), "nothing",
            "ridgeline run --apply fused-optimizer -- ...  # or pass fused=True to the optimiser");
    const double layers = crash_.fact("layers");
    const bool can_checkpoint = trains_ && layers > 2 && crash_.fact("checkpoints") == 0;
    // Each block keeps its input. The head is done with before the first block runs again.
    const double kept_mib =
        0.08 * layers_mib_ + std::max(head_mib_, 2 * layers_mib_ / std::max(1.0, layers));
    const std::string checkpoint =
        "ridgeline run --apply checkpointing -- ...  # or model.gradient_checkpointing_enable()";
    const double parts = parts_for(batch_mib_);
    if (can_checkpoint && parts > 8)
      offer(fixes::checkpointing::kFix.id, state_mib_ + kept_mib, "about a third more time",
            checkpoint);
    if (parts > 0)
      offer(split_id(parts), state_mib_ + batch_mib_ / parts,
            trains_ ? "little time, while each part fills the GPU" : "throughput",
            split_how(parts));
    if (can_checkpoint && parts <= 8)
      offer(fixes::checkpointing::kFix.id, state_mib_ + kept_mib, "about a third more time",
            checkpoint);
    if (const double more = parts_for(kept_mib); can_checkpoint && found.empty() && more > 0)
      offer("checkpointing," + split_id(more), state_mib_ + kept_mib / more,
            "about a third more time", checkpoint + "\n" + split_how(more));
    if (mib("fp32_bytes") > mib("weight_bytes") / 2)
      // A loss keeps its logits in fp32.
      offer(fixes::bf16::kFix.id,
            (needed_mib() + (trains_ ? kLogitCopies * mib("logit_bytes") : 0)) / 2, "precision",
            "model.to(torch.bfloat16)  # before it goes to the GPU; or dtype= in from_pretrained");
    if (!trains_)
      offer(fixes::int4_weights::kFix.id,
            state_mib_ * (mib("fp32_bytes") > 0 ? 0.17 : 0.33) + batch_mib_, "accuracy",
            "# load a 4-bit checkpoint (AWQ or GPTQ)");
    if (!found.empty()) return found;
    const double min_mib =
        (can_checkpoint ? kept_mib : batch_mib_) / std::max(1.0, crash_.fact("batch"));
    const double gpus = std::exp2(
        std::ceil(std::log2(std::max(2.0, state_mib_ / std::max(1.0, room_mib() - min_mib)))));
    if (gpus <= kMaxParts)
      offer("more-gpus", state_mib_ / gpus + min_mib,
            fmt::format("{:g} GPUs, with one sample at a time on each", gpus),
            trains_ ? "torch.distributed.fsdp.fully_shard(layer)  # for each layer; or train fewer "
                      "weights, as LoRA does"
                    : "from_pretrained(..., device_map=\"auto\")");
    return found;
  }

 private:
  double room_mib() const { return ridgeline::room_mib(mib("capacity_bytes")); }

  /// The fewest equal parts of the batch that fit; 0 if none do.
  double parts_for(double batch_mib) const {
    const double batch = crash_.fact("batch");
    for (int parts = 2; parts <= std::min(kMaxParts, batch); ++parts) {
      if (std::fmod(batch, parts) == 0 &&
          state_mib_ + (batch_mib + stranded_mib_) / parts <= room_mib())
        return parts;
    }
    return 0;
  }
  std::string split_id(double parts) const {
    return trains_ ? fmt::format("grad-accumulation={:g}", parts) : "smaller-batch";
  }
  std::string split_how(double parts) const {
    const std::string batch = fmt::format("# take {:g} samples at a time in place of {:g}",
                                          crash_.fact("batch") / parts, crash_.fact("batch"));
    return trains_ ? fmt::format("{}, and call optimizer.step() after every {:g}", batch, parts)
                   : batch;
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
  const OomAdvisor advisor(crash);
  std::vector<LargeTensor> tensors;
  for (const auto& [op, bytes] : crash.tensors) tensors.push_back({op, "", bytes / kBytesPerMib});
  return {
      crash.phase,
      crash.source,
      advisor.mib("requested_bytes"),
      advisor.mib("capacity_bytes"),
      advisor.needed_mib(),
      {advisor.mib("weight_bytes"), advisor.mib("gradient_bytes"), advisor.mib("optimizer_bytes"),
       advisor.mib("activation_bytes"), advisor.mib("kv_cache_bytes"), 0,
       std::max(0.0, advisor.mib("reserved_bytes") - advisor.mib("allocated_bytes"))},
      largest_of(tensors),
      advisor.remedies()};
}

}  // namespace ridgeline
