#include "analysis/what_if.h"

#include <fmt/core.h>

#include "analysis/pictures.h"
#include "analysis/real_time.h"
#include "analysis/variants.h"
#include "analysis/warnings.h"
#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "cost/failures.h"
#include "formats/output_file.h"
#include "replay/extract.h"
#include "replay/trace_writer.h"

namespace ridgeline {
namespace {

StepPrediction describe(const Experiment& experiment, const Experiment::Run& run,
                        const Replay& replay) {
  const VerdictEvidence evidence =
      gather_evidence(run.program, replay, run.machine, experiment.workload);
  StepPrediction step = experiment.time(run, replay);
  step.verdict = judge(evidence);
  step.time = evidence.time;
  step.critical_path = trace_critical_path(replay);
  return step;
}

std::vector<std::string> name_hardware(const Changes& changes, const Hardware& hardware) {
  std::vector<std::string> words;
  if (!changes.on.empty() && changes.on != "all") words.push_back(hardware.gpu->name);
  append(words, changes.set);
  if (changes.context_scale != 1)
    words.push_back(fmt::format("{:g}x the context", changes.context_scale));
  if (changes.power_limit_w)
    words.push_back(fmt::format("a cap of {:g} W", *changes.power_limit_w));
  if (changes.clock_mhz) words.push_back(fmt::format("a cap of {:g} MHz", *changes.clock_mhz));
  if (changes.clock_schedule) words.emplace_back("a clock schedule");
  if (changes.interleave) words.emplace_back("interleaving");
  if (hardware.layout) words.push_back(format_count(hardware.layout->gpus(), "GPU"));
  return words;
}

bool fits_with_stranded_cache(MemoryUse use, const Gpu& gpu) {
  use.kv_cache_mib *= 4.0 / 3;
  return fits(use, gpu);
}

ReplayCheck check_replay(const Workload& workload, const Machine& machine) {
  const Program recording = extract_recording(workload);
  double stalled_ns = 0;
  for (const Op& op : recording.ops) {
    for (const Action& action : op.actions)
      stalled_ns += action.kind == Action::Kind::kStall ? action.gpu_ns : 0;
  }
  return {whole_span(workload.timeline).duration_ns() / kNsPerMs,
          Schedule(lower(recording, machine), 0, 1).end_ns() / kNsPerMs, stalled_ns / kNsPerMs};
}

void note_assumptions(WhatIf& result, const Replay& after, bool is_pinned) {
  result.assumptions.emplace_back(
      is_pinned ? "Times are scaled so that the step before is the measured one."
                : "The profiler's cost is estimated. Give --step-ms to pin it.");
  if (after.throttle() > 1.02) {
    result.assumptions.push_back(
        fmt::format("The clock slows compute-bound kernels by {} over a long run.",
                    format_percent(after.throttle() - 1)));
  }
  if (!result.hardware.empty() &&
      is_one_of(result.after.verdict.bound, {"launch", "sync", "input"}))
    result.assumptions.emplace_back(
        "The host limits this step, so a faster GPU cannot shorten it. Mend that first.");
  if (result.before.time.communication_ms > 0 && result.before.gpus == result.after.gpus) {
    result.assumptions.emplace_back(
        "Collectives take as long as recorded, waiting for other ranks included.");
  }
}

}  // namespace

WhatIf predict(const Timeline& timeline, std::span<const FixChoice> fixes, const Changes& changes,
               const Question& question) {
  const Prices prices(question.prices);
  const Experiment experiment(timeline, fixes, changes, question);
  const Workload& workload = experiment.workload;
  const Hardware hardware = hardware_of(experiment, changes);
  const Experiment::Run run = experiment.run(hardware);
  WhatIf result{.path = timeline.path,
                .batch_scale = changes.batch_scale,
                .applied = run.applied,
                .declined = run.declined,
                .basis = run.basis,
                .assumptions = run.assumptions,
                .warnings = reading_warnings(timeline, Harm::kLost),
                .hardware = name_hardware(changes, hardware)};

  result.before = describe(experiment,
                           {.program = experiment.program,
                            .machine = experiment.machine,
                            .memory = experiment.memory.predict(experiment.program)},
                           Replay(experiment.program, experiment.machine));
  const std::optional<MeasuredStep> measured = measured_step(workload, question.step_ms);
  if (measured) {
    result.before.step_ms = measured->ms;
    result.before.step_ms_range = measured->range;
  }
  const Replay after(run.program, run.machine);
  const bool is_unchanged =
      result.applied.empty() && changes.batch_scale == 1 && result.hardware.empty();
  result.after = is_unchanged ? result.before : describe(experiment, run, after);
  for (StepPrediction* step : {&result.before, &result.after}) prices.charge(*step);
  result.variants = try_variants(experiment, changes, prices);
  if (any_in(result.variants, [](const Variant& variant) { return variant.basis != "validated"; }))
    result.basis = "modelled";
  if (!result.variants.empty() && !hardware.gpu)
    result.assumptions.emplace_back("The host stays as it is.");
  if (const std::optional<Layout>& layout = run.layout) {
    const auto rate = [](const StepPrediction& step) {
      return share(step.batches, step.gpus * step.step_ms);
    };
    for (Variant& variant : result.variants)
      variant.efficiency = share(rate(variant.step), rate(result.before));
    if (layout->cluster.gpu_mtbf_hours > 0)
      result.reliability =
          reliability_of(layout->cluster, layout->gpus(),
                         layout->gpus() / (layout->is_sharded ? 1 : layout->sizes[Layout::kData]));
  }
  if (changes.sweep == "batch" && result.variants.back().is_chosen)
    result.largest_batch_scale =
        result.variants.back().step.batches / result.after.batches * changes.batch_scale;
  if (const std::string basis = experiment.memory.basis(); run.memory)
    result.assumptions.emplace_back(
        basis == "estimate" || workload.served.is_server()
            ? "Memory is estimated from shapes."
            : "The measured peak of memory is moved by an estimate from shapes.");
  if (run.program.generates() && run.memory && run.machine.gpu &&
      (result.largest_batch_scale || !fits_with_stranded_cache(*run.memory, *run.machine.gpu)))
    result.assumptions.emplace_back(
        "To fill the card, `generate` needs PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True. "
        "Otherwise it can strand a third as much again as its cache.");
  if (run.cache)
    std::tie(result.cache_before, result.cache_after) =
        std::pair(run.cache->before, run.cache->after);
  if (!run.obstacle.empty()) {
    result.declined.push_back({run.machine.gpu->name, run.obstacle, true});
    result.warnings.push_back({"cannot-run", 1,
                               fmt::format("The job cannot run on {} as it is: {}.",
                                           run.machine.gpu->name, run.obstacle)});
  }
  note_assumptions(result, after, measured.has_value());

  if (question.draws_pictures) {
    const auto pictures = std::make_shared<Pictures>(workload, experiment.machine);
    pictures->draw({}, experiment.program, experiment.machine, workload);
    if (!is_unchanged) pictures->draw({"after"}, run.program, run.machine, workload);
    result.pictures = pictures;
  }
  if (changes.check_replay) result.replay_check = check_replay(workload, experiment.machine);
  if (!changes.trace_out.empty())
    write_file(changes.trace_out, write_trace(after.graph(), after.schedule(), run.machine.gpu));
  return result;
}

}  // namespace ridgeline
