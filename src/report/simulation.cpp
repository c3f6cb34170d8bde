#include "report/simulation.h"

#include <fmt/core.h>

#include <cmath>
#include <utility>

#include "base/lists.h"
#include "base/text.h"
#include "base/units.h"
#include "job/memory/fit.h"
#include "machine/simulator/replay.h"
#include "predict/fixes/fix.h"
#include "predict/parallel/microbatch.h"
#include "predict/parallel/scale_out.h"
#include "predict/prices.h"
#include "predict/scaling/sizes.h"

namespace ridgeline {
namespace {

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

/// Tries changes to a job that was never run, for the room that they leave on its GPU.
class RoomFinder {
 public:
  RoomFinder(const Job& job, double batch) : job_(job), gpu_(*job.machine.gpu), batch_(batch) {}

  /// 0 if not even one sample fits.
  double largest_batch() const {
    constexpr double kMaxScale = 4096;
    double fitting = 0;
    double too_many = batch_;
    while (too_many < kMaxScale * batch_ && fits_with_batch(too_many)) {
      fitting = too_many;
      too_many *= 2;
    }
    // The estimate is no finer than this.
    while (too_many - fitting > std::max(1.0, fitting / 32)) {
      const double middle = std::floor((fitting + too_many) / 2);
      (fits_with_batch(middle) ? fitting : too_many) = middle;
    }
    return fitting;
  }

  /// The fewest changes that fit. Those that keep the job's precision come first.
  std::vector<MemoryRemedy> remedies() const {
    const std::string fused(fixes::fused_optimizer::kFix.id);
    const std::string checkpointing(fixes::checkpointing::kFix.id);
    const std::string bf16(fixes::bf16::kFix.id);
    std::vector<MemoryRemedy> found;
    if (!job_.program.trains()) {
      offer_smaller_batch(found);
      if (!offer({bf16}, found)) offer({std::string(fixes::int4_weights::kFix.id)}, found);
      return found;
    }
    for (const std::vector<std::string>& precision : {std::vector<std::string>(), {bf16}}) {
      const auto with = [&](std::vector<std::string> ids) {
        ids.insert(ids.begin(), precision.begin(), precision.end());
        return ids;
      };
      if (!precision.empty() && offer(precision, found)) break;
      if (offer(with({fused}), found)) continue;
      const size_t before = found.size();
      offer_in_parts(precision, found);
      offer(with({checkpointing}), found);
      if (found.size() == before && !offer(with({fused, checkpointing}), found) &&
          !offer_in_parts(with({checkpointing}), found))
        offer_in_parts(with({fused, checkpointing}), found);
    }
    offer_sharding(found);
    return found;
  }

 private:
  std::optional<MemoryUse> use_with_batch(double batch) const {
    Job changed = job_;
    scale_batch(changed, batch / batch_);
    return changed.memory_use();
  }
  bool fits_with_batch(double batch) const {
    const std::optional<MemoryUse> use = use_with_batch(batch);
    return use && fits(*use, gpu_);
  }

  bool offer(const std::vector<std::string>& ids, std::vector<MemoryRemedy>& found) const {
    Job changed = job_;
    std::vector<std::string> how;
    bool changes_numerics = false;
    for (const FixChoice& choice : choose_fixes(ids)) {
      const RewriteResult outcome = choice.fix == &fixes::checkpointing::kFix
                                        ? apply_to_each_microbatch(choice, changed)
                                        : apply_fix(choice, changed);
      if (!outcome.changed_program()) return false;
      how.push_back(outcome.how);
      changes_numerics |= choice.fix->changes_numerics();
    }
    const std::optional<MemoryUse> use = changed.memory_use();
    if (!use || !fits(*use, gpu_)) return false;
    const double step_ms = Replay(changed.program, changed.machine).step_ms();
    found.push_back({join(ids, ","), use->total_mib(),
                     fmt::format("a step of {}{}", format_ms(step_ms),
                                 changes_numerics ? ", and precision" : ""),
                     join(how, "\n")});
    return true;
  }

  bool offer_in_parts(std::vector<std::string> ids, std::vector<MemoryRemedy>& found) const {
    ids.emplace_back();
    for (int parts = 2; parts <= batch_; ++parts) {
      const bool is_tried = parts == batch_ || (parts & (parts - 1)) == 0;
      ids.back() = fmt::format("{}={}", fixes::grad_accumulation::kFix.id, parts);
      if (is_tried && std::fmod(batch_, parts) == 0 && offer(ids, found)) return true;
    }
    return false;
  }

  void offer_smaller_batch(std::vector<MemoryRemedy>& found) const {
    if (const double batch = largest_batch(); batch > 0)
      found.push_back(
          {"smaller-batch", use_with_batch(batch)->total_mib(), "throughput",
           fmt::format("# take {:g} samples at a time in place of {:g}", batch, batch_)});
  }

  void offer_sharding(std::vector<MemoryRemedy>& found) const {
    constexpr int kMaxGpus = 1024;
    for (int gpus = 2; gpus <= kMaxGpus && job_.program.world_size <= 1; gpus *= 2) {
      Layout layout = layout_of(gpus, 1, 1);
      layout.shard_fully();
      Job spread = job_;
      const MemoryUse use = scale_out(spread, count_layers(job_.program), *job_.memory_use(),
                                      layout, platform_of(job_, usual_cluster(gpu_)));
      if (!fits(use, gpu_)) continue;
      return found.push_back(
          {"more-gpus", use.total_mib(), fmt::format("{} GPUs, with this batch on each", gpus),
           "torch.distributed.fsdp.fully_shard(layer)  # for each layer; or train fewer weights, "
           "as LoRA does"});
    }
  }

  const Job& job_;
  const Gpu& gpu_;
  double batch_;
};

}  // namespace

void describe_simulation(const Timeline& timeline, const Job& job, const AnalysisOptions& options,
                         Report& report) {
  if (!timeline.is_simulated() || !job.machine.gpu) return;
  const Recording& recording = *timeline.recording;
  const MemoryUse peak{.other_mib = report.memory.peak_mib.value_or(0)};
  Simulation& simulation = report.simulation.emplace();
  simulation.fits = fits(peak, *job.machine.gpu);
  simulation.room_mib = spare_mib({}, *job.machine.gpu);
  simulation.batch = recording.batch;
  simulation.gpus = std::max(1U, timeline.world_size);

  Outcome step{.step_ms = report.step.real_ms, .gpu = report.gpu, .gpus = simulation.gpus};
  Prices(options.prices).charge(step);
  simulation.cost_per_million_steps = step.cost_per_million_steps;
  if (!job.memory_use()) return;
  const RoomFinder finder(job, std::max(1.0, recording.batch.value_or(1)));
  if (recording.batch) simulation.largest_batch = finder.largest_batch();
  if (!simulation.fits) simulation.remedies = finder.remedies();
}

}  // namespace ridgeline
