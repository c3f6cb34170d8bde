#include "analysis/experiment.h"

#include <fmt/core.h>

#include <cmath>

#include "analysis/advice.h"
#include "analysis/spread.h"
#include "base/lists.h"
#include "base/numbers.h"
#include "base/units.h"
#include "changes/serving.h"
#include "hardware/description.h"
#include "hardware/rates.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

bool has_other_memory_system(const Gpu& a, const Gpu& b) {
  const auto fields = [](const Gpu& gpu) {
    return std::tuple(cache_bytes(gpu), gpu.l2_policy, gpu.prefetch_mib, gpu.compression_ratio);
  };
  return fields(a) != fields(b);
}

bool is_as_catalogued(const Gpu& gpu) {
  return any_in(gpus(), [&](const Gpu& listed) {
    return table_of(with_watts(listed, family_of(listed))) ==
           table_of(with_watts(gpu, family_of(gpu)));
  });
}

}  // namespace

Experiment::Experiment(const Timeline& timeline, std::span<const FixChoice> fixes,
                       const Changes& changes, const Question& question)
    : workload(timeline, question.focus),
      machine(machine_of(workload, question)),
      program(real_step(workload, machine, question.step_ms)),
      memory(workload, program),
      fixes_(fixes),
      changes_(changes) {
  if (!timeline.recording || !(timeline.recording->power_w > 0)) return;
  // A card at its limit reads the limit, which says nothing of how hungry it is.
  const std::optional<MeasuredPower> modelled = Replay(program, machine).power();
  if (modelled && modelled->throttled.empty())
    power_scale_ = *timeline.recording->power_w / modelled->power_w;
}

Gpu Experiment::recorded_gpu() const {
  if (!machine.gpu)
    throw Error(workload.timeline.path +
                ": its GPU is unknown, so other hardware cannot be predicted. Name it with --gpu.");
  return with_watts(*machine.gpu, machine.family());
}

std::string Experiment::why_no_room(const Run& run) const {
  if (!run.memory || !run.machine.gpu || fits(*run.memory, *run.machine.gpu)) return "";
  // What was recorded did fit, whatever the estimate.
  const Gpu& gpu = *run.machine.gpu;
  if (run.memory->total_mib() <= memory.predict(program)->total_mib() &&
      gpu.memory_gb >= machine.gpu->memory_gb)
    return "";
  return fmt::format("the job needs about {} GiB, and it has {:g}",
                     format_figure(run.memory->total_mib() / 1024), gpu.memory_gb);
}

Experiment::Run Experiment::run(const Hardware& hardware) const {
  Run run{.program = program,
          .machine = machine,
          .basis = basis_of(machine, workload),
          .batch_scale = hardware.batch_scale};
  const ClockPolicy& policy = run.machine.clock_policy = hardware.clock_policy;
  const auto assume = [&](const std::string& text) {
    if (!text.empty()) run.assumptions.push_back(text);
  };
  if (hardware.gpu) {
    const Outcome moved = move_to_gpu(run.program, machine, *hardware.gpu);
    run.machine.gpu = hardware.gpu;
    if (moved.status == Outcome::Status::kBlocked) run.obstacle = moved.text;
    assume("The host stays as it is, and the libraries are as well tuned for the other GPU.");
    assume(moved.assumption);
    if (run.basis == "validated")
      run.basis = is_as_catalogued(*hardware.gpu) ? basis_of(run.machine, workload) : "modelled";
  }
  if (policy.clock_mhz || policy.power_limit_w || policy.has_schedule || policy.interleaves)
    run.basis = "modelled";
  if (policy.has_schedule)
    assume("The clock can change every 2 ms at no cost, and each phase may slow by 3%.");
  if (policy.interleaves)
    assume(
        "Hot and cool kernels can be mixed evenly: this is the most that reordering could gain.");

  if (changes_.context_scale != 1) {
    const Outcome outcome = scale_context(run.program, changes_.context_scale, run.machine);
    if (!outcome.changed_program())
      throw Error(workload.timeline.path +
                  ": it has no steps of one kind, prefill or decode, whose context could change. "
                  "Give --kind, or leave out --context-scale.");
    assume(outcome.assumption);
    if (!program.generates() || program.batch->kind != "decode") run.basis = "modelled";
  }
  if (run.batch_scale != 1)
    assume(scale_batch(run.program, run.batch_scale, run.machine).assumption);
  for (const FixChoice& choice : fixes_) {
    const Outcome outcome = apply_fix(choice, run.program, run.machine, workload.timeline);
    if (outcome.status != Outcome::Status::kApplied)
      run.declined.push_back(
          {std::string(choice.fix->id), outcome.text, outcome.status == Outcome::Status::kBlocked});
    if (!outcome.changed_program()) continue;
    run.applied.push_back(describe_fix(*choice.fix, outcome));
    const bool is_static_cache = program.generates() && choice.fix->id == "cuda-graphs";
    if (!program.engine.empty() || is_static_cache || !choice.fix->is_validated())
      run.basis = "modelled";
    assume(outcome.assumption);
  }
  if (hardware.gpu && has_other_memory_system(*machine.gpu, *hardware.gpu))
    change_memory_system(run);
  if (hardware.gpu) append(run.assumptions, offload_products(run.program, run.machine));
  if (hardware.layout) {
    split_tensors(run.program, *hardware.layout);
    run.program.accumulates |= hardware.layout->microbatches > 1;
  }
  run.memory = memory.predict(run.program);
  if (run.memory && hardware.layout) run.memory = on_one_gpu(*run.memory, *hardware.layout);
  if (run.obstacle.empty()) run.obstacle = why_no_room(run);
  if (hardware.layout) {
    run.layout = spread(run.program, *hardware.layout, run.machine);
    run.basis = "modelled";
    assume(fmt::format(
        "The GPUs are placed as {}. Each replica runs the recorded batch {} a step; all are "
        "equally fast, and collectives do not slow the kernels beside them.",
        run.layout->describe(),
        run.layout->microbatches == 1 ? "once" : format_count(run.layout->microbatches, "time")));
  }
  return run;
}

void Experiment::change_memory_system(Run& run) const {
  const bool is_as_recorded =
      run.applied.empty() && run.batch_scale == 1 && changes_.context_scale == 1;
  run.cache = apply_memory_system(
      run.program, *machine.gpu, run.machine,
      is_as_recorded ? std::span(workload.timeline.accesses) : std::span<const OpAccesses>());
  run.assumptions.emplace_back(run.cache->is_recorded
                                   ? "The cache is simulated over the recorded tensors."
                                   : "The cache is simulated over tensors inferred from shapes. "
                                     "`run --tensors` records the real ones.");
  if (!run.cache->is_recorded && !has_enough_shapes(run.program)) run.cache.reset();
}

StepPrediction Experiment::time(const Run& run, const Replay& replay) const {
  StepPrediction step{.step_ms = replay.step_ms(),
                      .step_ms_range = replay.step_ms_range(),
                      .gpu = run.machine.gpu ? run.machine.gpu->name : "",
                      .power = replay.power()};
  step.gpus = run.layout ? run.layout->gpus() : std::max(1U, program.world_size);
  step.batches =
      run.batch_scale * (run.layout ? run.layout->sizes[Layout::kData] * run.layout->microbatches
                         : program.engine.empty() ? step.gpus
                                                  : 1);
  if (run.memory) step.peak_mib = run.memory->total_mib();
  if (run.memory && run.machine.gpu) step.fits = why_no_room(run).empty();
  const std::optional<ServedBatch>& batch = run.program.batch;
  if (batch && batch->tokens > 0)
    step.tokens_per_s = share(
        1e3 * batch->tokens * (run.layout ? step.batches / run.batch_scale : 1), step.step_ms);
  if (step.power && step.power->throttled.empty() && step.gpu == machine.gpu->name) {
    const double limit_w = run.machine.clock_policy.power_limit_w.value_or(run.machine.gpu->tdp_w);
    const double scale = std::min(power_scale_, std::max(1.0, limit_w / step.power->power_w));
    step.power->power_w *= scale;
    step.power->energy_j *= scale;
  }
  return step;
}

}  // namespace ridgeline
