#include "predict/experiment.h"

#include <fmt/core.h>

#include <cmath>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/units.h"
#include "job/memory/fit.h"
#include "machine/hardware/description.h"
#include "machine/hardware/rates.h"
#include "predict/advice.h"
#include "predict/parallel/microbatch.h"
#include "predict/scaling/sizes.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

bool has_other_memory_system(const Gpu& a, const Gpu& b) {
  const auto fields = [](const Gpu& gpu) {
    return std::tuple(cache_bytes(gpu), gpu.l2_policy, gpu.prefetch_mib, gpu.compression_ratio);
  };
  return fields(a) != fields(b);
}

void spread_over_gpus(Experiment::Run& run, const Cluster& cluster) {
  const Layout& layout = *run.layout;
  Program& program = run.job.program;
  const Platform platform = platform_of(run.job, cluster);
  split_tensors(program, layout, platform);
  program.accumulates |= layout.microbatches > 1;
  const std::optional<MemoryUse> alone = run.job.memory_use();
  const std::optional<MemoryUse> spread =
      scale_out(run.job, count_layers(program), alone.value_or(MemoryUse()), layout, platform);
  if (alone) run.memory = spread;
  run.basis = Basis::kModelled;
  run.assumptions.push_back(
      fmt::format("The layout is {}. Each replica runs the recorded batch {} per step. The cost of "
                  "scaling out is that of `plan --engine {}`.",
                  layout.describe(cluster),
                  layout.microbatches == 1 ? "once" : format_count(layout.microbatches, "time"),
                  engine_name(platform.engine)));
}

}  // namespace

Experiment::Experiment(Job given, std::span<const FixChoice> fixes, const Changes& changes)
    : job(std::move(given)), fixes_(fixes), changes_(changes) {
  if (!(job.facts.power_w > 0)) return;
  // A GPU at its limit reads the limit, which says nothing of how hungry it is.
  const std::optional<Power> modelled = Replay(job.program, job.machine).power();
  if (modelled && modelled->throttled.empty())
    power_scale_ = *job.facts.power_w / modelled->power_w;
}

Gpu Experiment::recorded_gpu() const {
  if (!job.machine.gpu)
    throw Error(std::string(job.facts.path) +
                ": its GPU is unknown, so other hardware cannot be predicted. Name it with --gpu.");
  return with_watts(*job.machine.gpu, job.machine.family());
}

std::string Experiment::why_no_room(const Run& run) const {
  if (!run.memory || !run.job.machine.gpu) return "";
  const Gpu& gpu = *run.job.machine.gpu;
  if (run.job.program.generates() ? fits_with_stranded_cache(*run.memory, gpu)
                                  : fits(*run.memory, gpu))
    return "";
  // What was recorded did fit, whatever the estimate.
  if (job.facts.is_recorded && run.memory->total_mib() <= job.memory_use()->total_mib() &&
      gpu.memory_gb >= job.machine.gpu->memory_gb)
    return "";
  return fmt::format(
      "the job needs about {} GiB{}, and it has {:g}",
      format_figure(run.memory->total_mib() / 1024),
      fits(*run.memory, gpu) ? " and what its growing cache wastes through fragmentation" : "",
      gpu.memory_gb);
}

Experiment::Run Experiment::run(const Scenario& scenario) const {
  Run run{.job = job, .batch_scale = scenario.batch_scale};
  const ClockPolicy& policy = run.job.machine.clock_policy = scenario.clock_policy;
  run.basis = basis_of(run.job);
  const auto assume = [&](const std::string& text) {
    if (!text.empty()) run.assumptions.push_back(text);
  };
  const auto rest_on = [&](const RewriteResult& outcome) {
    assume(outcome.assumption);
    run.basis = weakest(run.basis, outcome.basis);
  };
  if (scenario.gpu) {
    const RewriteResult moved = move_to_gpu(run.job, *scenario.gpu);
    if (moved.status == RewriteResult::Status::kBlocked) run.obstacle = moved.text;
    assume("The host is unchanged, and the libraries are equally well tuned for the other GPU.");
    rest_on(moved);
  }
  if (policy.has_schedule)
    assume("The clock can change every 2 ms at no cost, and each phase may slow by 3%.");
  if (policy.interleaves)
    assume(
        "High-power and low-power kernels can be interleaved evenly, so this is the most that "
        "reordering could gain.");

  if (changes_.context_scale != 1) {
    const RewriteResult outcome = scale_context(run.job, changes_.context_scale);
    if (!outcome.changed_program())
      throw Error(std::string(job.facts.path) +
                  ": it has no steps of one kind, prefill or decode, whose context could change. "
                  "Give --kind, or leave out --context-scale.");
    rest_on(outcome);
  }
  if (run.batch_scale != 1) rest_on(scale_batch(run.job, run.batch_scale));
  for (const FixChoice& choice : fixes_) {
    RewriteResult outcome = apply_fix(choice, run.job);
    if (any_in(fixes_,
               [&](const FixChoice& other) { return other.fix->id == outcome.measured_with; }))
      outcome.basis = basis_of(run.job);
    if (outcome.status != RewriteResult::Status::kApplied)
      run.declined.push_back({std::string(choice.fix->id), outcome.text,
                              outcome.status == RewriteResult::Status::kBlocked});
    if (!outcome.changed_program()) continue;
    run.applied.push_back(describe_fix(*choice.fix, outcome));
    rest_on(outcome);
  }
  if (scenario.gpu && has_other_memory_system(*job.machine.gpu, *scenario.gpu))
    change_memory_system(run);
  if (scenario.gpu) append(run.assumptions, offload_matmuls(run.job));
  run.layout = scenario.layout;
  run.layout ? spread_over_gpus(run, scenario.cluster) : void(run.memory = run.job.memory_use());
  if (run.obstacle.empty()) run.obstacle = why_no_room(run);
  return run;
}

void Experiment::change_memory_system(Run& run) const {
  const bool is_as_recorded =
      run.applied.empty() && run.batch_scale == 1 && changes_.context_scale == 1;
  run.cache = apply_memory_system(
      run.job, *job.machine.gpu,
      is_as_recorded ? std::span(job.facts.accesses) : std::span<const OpAccesses>());
  run.assumptions.emplace_back(run.cache->is_recorded
                                   ? "The cache is simulated over the recorded tensors."
                                   : "The cache is simulated over tensors inferred from shapes. "
                                     "`run --tensors` records the real ones.");
  if (!run.cache->is_recorded && !has_enough_shapes(run.job.program)) run.cache.reset();
}

Outcome Experiment::time(const Run& run, const Replay& replay) const {
  Outcome step{.step_ms = replay.step_ms(),
               .step_ms_range = replay.step_ms_range(),
               .gpu = run.job.machine.gpu ? run.job.machine.gpu->name : "",
               .power = replay.power()};
  step.gpus = run.layout ? run.layout->gpus : std::max(1U, job.program.world_size);
  step.batches = run.batch_scale * (run.layout ? run.layout->replicas() * run.layout->microbatches
                                    : job.program.serving.engine.empty() ? step.gpus
                                                                         : 1);
  if (run.memory) step.peak_mib = run.memory->total_mib();
  if (run.memory && run.job.machine.gpu) step.fits = why_no_room(run).empty();
  const std::optional<ServedBatch>& batch = run.job.program.serving.batch;
  if (batch && batch->tokens > 0)
    step.tokens_per_s = share(
        1e3 * batch->tokens * (run.layout ? step.batches / run.batch_scale : 1), step.step_ms);
  if (step.power && step.power->throttled.empty() && step.gpu == job.machine.gpu->name) {
    const double limit_w =
        run.job.machine.clock_policy.power_limit_w.value_or(run.job.machine.gpu->tdp_w);
    const double scale = std::min(power_scale_, std::max(1.0, limit_w / step.power->power_w));
    step.power->power_w *= scale;
    step.power->energy_j *= scale;
  }
  return step;
}

}  // namespace ridgeline
