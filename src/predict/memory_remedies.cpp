#include "predict/memory_remedies.h"

#include <fmt/core.h>

#include <cmath>
#include <cstdlib>

#include "base/text.h"
#include "base/units.h"

namespace ridgeline {
namespace {

constexpr int kMaxParts = 1024;
constexpr int kMaxSharingGpus = 1024;

struct RemedyWords {
  std::string id;
  std::string cost;
  std::string how;
};

/// The parts of a change, each with the id of its fix if it has one.
std::vector<RemedyWords> describe_change(const MemoryProblem& problem, const MemoryChange& change) {
  const bool trains = problem.trains;
  std::vector<RemedyWords> words;
  if (change.expands_segments)
    words.push_back(
        {"expandable-segments", "", "export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"});
  if (change.has_no_grad)
    words.push_back({"no-grad", "", "with torch.no_grad():  # around the loop"});
  if (change.gpus > 1 && problem.is_sharded)
    words.push_back({"more-gpus", format_count(change.gpus, "GPU"),
                     fmt::format("# start it with {:g} ranks", change.gpus)});
  else if (change.gpus > 1)
    words.push_back({"more-gpus", format_count(change.gpus, "GPU"),
                     trains
                         ? "torch.distributed.fsdp.fully_shard(layer)  # for each layer; or train "
                           "fewer weights, as LoRA does"
                         : "from_pretrained(..., device_map=\"auto\")"});
  if (change.uses_bf16)
    words.push_back(
        {"bf16", "precision",
         "model.to(torch.bfloat16)  # before it goes to the GPU; or dtype= in from_pretrained"});
  if (change.uses_int4)
    words.push_back({"int4-weights", "accuracy", "# load a 4-bit checkpoint (AWQ or GPTQ)"});
  if (change.fuses_optimizer)
    words.push_back(
        {"fused-optimizer", "",
         "ridgeline run --apply fused-optimizer -- ...  # or pass fused=True to the optimizer"});
  if (change.checkpoints)
    words.push_back({"checkpointing", "about a third more time",
                     "ridgeline run --apply checkpointing -- ...  # or "
                     "model.gradient_checkpointing_enable()"});
  if (change.parts == 1) return words;
  const double part = std::round(problem.batch / change.parts);
  const std::string smaller =
      problem.batch_setting.empty()
          ? fmt::format("# take {} at a time instead of {}", format_count(part, "sample"),
                        format_count(problem.batch))
          : fmt::format("# change {} to {:g}", problem.batch_setting, part);
  words.push_back(
      trains
          ? RemedyWords{fmt::format("grad-accumulation={:g}", change.parts),
                        words.empty() ? "little time, if each microbatch still fills the GPU" : "",
                        fmt::format("{}, and call optimizer.step() after every {:g}", smaller,
                                    change.parts)}
          : RemedyWords{"smaller-batch", "throughput", smaller});
  return words;
}

class RemedySearch {
 public:
  RemedySearch(const MemoryProblem& problem, const EstimatePeak& estimate)
      : problem_(problem), estimate_(estimate) {}

  std::vector<MemoryRemedy> run() && {
    const bool keeps_precision = offer_at_precision({});
    if (!offer({.uses_bf16 = true}) && !keeps_precision) offer_at_precision({.uses_bf16 = true});
    if (!problem_.trains) offer({.uses_int4 = true});
    if (keeps_precision) return std::move(found_);
    for (MemoryChange change : {MemoryChange(),
                                {.parts = problem_.batch},
                                {.checkpoints = true, .parts = problem_.batch}}) {
      for (int gpus = 2; gpus <= kMaxSharingGpus; gpus *= 2) {
        change.gpus = gpus;
        if (offer(change)) return std::move(found_);
      }
    }
    return std::move(found_);
  }

 private:
  /// Whether any of them fits.
  bool offer_at_precision(const MemoryChange& base) {
    constexpr double kManyParts = 8;  // which cost more than checkpointing does
    MemoryChange fused = base;
    MemoryChange checkpointed = base;
    fused.fuses_optimizer = checkpointed.checkpoints = true;
    MemoryChange both = fused;
    both.checkpoints = true;
    const size_t before = found_.size();
    offer(fused);
    const MemoryChange in_parts = in_fewest_parts(base);
    offer(in_parts.parts > kManyParts ? checkpointed : in_parts);
    offer(in_parts.parts > kManyParts ? in_parts : checkpointed);
    return found_.size() > before || offer(both) || offer(in_fewest_parts(checkpointed)) ||
           offer(in_fewest_parts(both));
  }

  /// With as many equal parts as it takes to fit, or else as there can be.
  MemoryChange in_fewest_parts(MemoryChange change) const {
    std::vector<double> counts;
    for (int parts = 2; parts <= kMaxParts && parts <= problem_.batch; ++parts) {
      if (std::fmod(problem_.batch, parts) == 0) counts.push_back(parts);
    }
    if (counts.empty()) return change;
    change.parts = *std::partition_point(counts.begin(), counts.end() - 1, [&](double parts) {
      change.parts = parts;
      return !estimate_(change);
    });
    return change;
  }

  bool offer(const MemoryChange& change) {
    if (describe_change(problem_, change).empty()) return false;
    const std::optional<double> peak_mib = estimate_(change);
    if (peak_mib) found_.push_back(describe_remedy(problem_, change, *peak_mib));
    return peak_mib.has_value();
  }

  const MemoryProblem& problem_;
  const EstimatePeak& estimate_;
  std::vector<MemoryRemedy> found_;
};

}  // namespace

MemoryRemedy describe_remedy(const MemoryProblem& problem, const MemoryChange& change,
                             double peak_mib) {
  std::vector<std::string> ids;
  std::vector<std::string> costs;
  std::vector<std::string> lines;
  for (const RemedyWords& part : describe_change(problem, change)) {
    ids.push_back(part.id);
    lines.push_back(part.how);
    if (!part.cost.empty()) costs.push_back(part.cost);
  }
  return {join(ids, ","), peak_mib, costs.empty() ? "nothing" : join(costs, ", and "),
          join(lines, "\n")};
}

AdviceTag tag_of_remedy(std::string_view id, bool is_sharded) {
  constexpr std::string_view kAccumulation = "grad-accumulation=";
  if (id.starts_with(kAccumulation))
    return {AdviceKind::kAccumulateGradients,
            std::strtod(std::string(id.substr(kAccumulation.size())).c_str(), nullptr)};
  if (id == "more-gpus" && !is_sharded) return {AdviceKind::kShard};
  if (id == "bf16") return {AdviceKind::kBf16Weights};
  if (id == "fused-optimizer") return {AdviceKind::kFusedAdamW};
  if (id == "checkpointing") return {AdviceKind::kCheckpointActivations};
  return {};
}

std::vector<MemoryRemedy> find_remedies(const MemoryProblem& problem,
                                        const EstimatePeak& estimate) {
  return RemedySearch(problem, estimate).run();
}

}  // namespace ridgeline
