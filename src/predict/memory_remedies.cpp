#include "predict/memory_remedies.h"

#include <fmt/core.h>

#include <cmath>
#include <utility>

#include "base/lists.h"
#include "base/text.h"
#include "base/units.h"
#include "job/gradients.h"
#include "job/memory/fit.h"
#include "predict/fixes/fix.h"
#include "predict/parallel/scale_out.h"
#include "predict/parallel/schedule.h"
#include "predict/scaling/sizes.h"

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
std::vector<RemedyWords> describe_change(const MemoryChange& change, bool trains, double batch) {
  std::vector<RemedyWords> words;
  if (change.gpus > 1)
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
         "ridgeline run --apply fused-optimizer -- ...  # or pass fused=True to the optimiser"});
  if (change.checkpoints)
    words.push_back({"checkpointing", "about a third more time",
                     "ridgeline run --apply checkpointing -- ...  # or "
                     "model.gradient_checkpointing_enable()"});
  if (change.parts == 1) return words;
  const std::string smaller =
      fmt::format("# take {} at a time in place of {}",
                  format_count(batch / change.parts, "sample"), format_count(batch));
  words.push_back(
      trains ? RemedyWords{fmt::format("grad-accumulation={:g}", change.parts),
                           words.empty() ? "little time, while each part fills the GPU" : "",
                           fmt::format("{}, and call optimizer.step() after every {:g}", smaller,
                                       change.parts)}
             : RemedyWords{"smaller-batch", "throughput", smaller});
  return words;
}

class RemedySearch {
 public:
  explicit RemedySearch(const MemoryProblem& problem) : problem_(problem) {}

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
      return !problem_.try_change(change);
    });
    return change;
  }

  bool offer(const MemoryChange& change) {
    const std::vector<RemedyWords> words = describe_change(change, problem_.trains, problem_.batch);
    const auto fit = words.empty() ? std::nullopt : problem_.try_change(change);
    if (!fit) return false;
    std::vector<std::string> ids;
    std::vector<std::string> costs;
    std::vector<std::string> lines;
    if (fit->step_ms) costs.push_back("a step of " + format_ms(*fit->step_ms));
    for (const RemedyWords& part : words) {
      ids.push_back(part.id);
      lines.push_back(part.how);
      if (!part.cost.empty() && !(fit->step_ms && contains(part.cost, "time")))
        costs.push_back(part.cost);
    }
    found_.push_back({join(ids, ","), fit->peak_mib,
                      costs.empty() ? "nothing" : join(costs, ", and "), join(lines, "\n")});
    return true;
  }

  const MemoryProblem& problem_;
  std::vector<MemoryRemedy> found_;
};

/// Checkpointing is predicted for one forward and backward pass, and a step may hold several.
RewriteResult apply_to_each_microbatch(const FixChoice& choice, Job& job) {
  const std::vector<Op> ops = std::exchange(job.program.ops, {});
  const auto is_backward = [](const Op& op) { return op.pass == Pass::kBackward; };
  RewriteResult outcome;
  for (auto begin = ops.begin(); begin != ops.end();) {
    auto end = std::find_if(std::find_if(begin, ops.end(), is_backward), ops.end(),
                            [](const Op& op) { return op.pass != Pass::kBackward; });
    if (std::none_of(end, ops.end(), is_backward)) end = ops.end();
    Job part = job;
    part.program.ops.assign(std::exchange(begin, end), end);
    outcome = apply_fix(choice, part);
    append(job.program.ops, part.program.ops);
  }
  return outcome;
}

/// Sharded in training, and otherwise in stages.
MemoryUse shared_among(double gpus, const Job& job, const MemoryUse& alone) {
  const Program& program = job.program;
  const double layers = std::max(1.0, count_layers(program));
  Layout layout{.gpus = gpus, .pipeline = program.trains() ? 1 : std::min(gpus, layers)};
  if (program.trains()) layout.shard_fully();
  return peak_memory(even_microbatch(layers, alone, gradient_bytes(program)), layout,
                     platform_of(job, usual_cluster(*job.machine.gpu)));
}

std::optional<MemoryProblem::Fit> try_on_job(Job job, double batch, const MemoryChange& change) {
  const bool trains = job.program.trains();
  if (change.gpus > 1 && job.program.world_size > 1) return std::nullopt;
  if (!trains && change.parts > 1) scale_batch(job, 1 / change.parts);
  std::vector<std::string> ids;
  for (const RemedyWords& part : describe_change(change, trains, batch)) {
    if (!is_one_of(part.id, {"more-gpus", "smaller-batch"})) ids.push_back(part.id);
  }
  for (const FixChoice& choice : choose_fixes(ids)) {
    const RewriteResult result = choice.fix == &fixes::checkpointing::kFix
                                     ? apply_to_each_microbatch(choice, job)
                                     : apply_fix(choice, job);
    if (!result.changed_program()) return std::nullopt;
  }
  std::optional<MemoryUse> use = job.memory_use();
  if (use && change.gpus > 1) use = shared_among(change.gpus, job, *use);
  if (!use || !fits(*use, *job.machine.gpu)) return std::nullopt;
  if (change.gpus > 1) return {{use->total_mib()}};
  return {{use->total_mib(), Replay(job.program, job.machine).step_ms()}};
}

}  // namespace

std::vector<MemoryRemedy> find_remedies(const MemoryProblem& problem) {
  return RemedySearch(problem).run();
}

MemoryProblem memory_problem_of(const Job& job, double batch) {
  return {job.program.trains(), batch,
          [&job, batch](const MemoryChange& change) { return try_on_job(job, batch, change); }};
}

double largest_batch(const Job& job, double batch) {
  constexpr double kMaxScale = 4096;
  const auto fits_with = [&](double samples) {
    Job changed = job;
    scale_batch(changed, samples / batch);
    const std::optional<MemoryUse> use = changed.memory_use();
    return use && fits(*use, *job.machine.gpu);
  };
  double fitting = 0;
  double too_many = batch;
  for (; too_many < kMaxScale * batch && fits_with(too_many); too_many *= 2) fitting = too_many;
  // The estimate is no finer than this.
  while (too_many - fitting > std::max(1.0, fitting / 32)) {
    const double middle = std::floor((fitting + too_many) / 2);
    (fits_with(middle) ? fitting : too_many) = middle;
  }
  return fitting;
}

}  // namespace ridgeline
