#include "report/what_if.h"

#include <fmt/core.h>

#include "base/io/output_file.h"
#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "frontends/trace/extract.h"
#include "frontends/trace/usual_step.h"
#include "job/memory/fit.h"
#include "machine/cost/failures.h"
#include "machine/simulator/replayed_step.h"
#include "machine/simulator/trace_writer.h"
#include "predict/levers/design.h"
#include "predict/variants.h"
#include "report/diagnoses/verdict.h"
#include "report/framework_advice.h"
#include "report/timeline_views.h"
#include "report/warnings.h"

namespace ridgeline {
namespace {

Outcome describe(const Experiment& experiment, const Experiment::Run& run, const Replay& replay) {
  Outcome step = experiment.time(run, replay);
  step.time = split_time(replay);
  step.verdict = judge(run.job, replay, step.time);
  step.critical_path = trace_critical_path(replay);
  return step;
}

std::vector<std::string> name_hardware(const Changes& changes, const Scenario& scenario) {
  std::vector<std::string> words;
  if (!changes.on.empty() && changes.on != "all") words.push_back(scenario.gpu->name);
  append(words, changes.set);
  if (changes.context_scale != 1)
    words.push_back(fmt::format("{:g}x the context", changes.context_scale));
  if (changes.power_limit_w)
    words.push_back(fmt::format("a cap of {:g} W", *changes.power_limit_w));
  if (changes.clock_mhz) words.push_back(fmt::format("a cap of {:g} MHz", *changes.clock_mhz));
  if (changes.clock_schedule) words.emplace_back("a clock schedule");
  if (changes.interleave) words.emplace_back("interleaving");
  if (scenario.layout) words.push_back(format_count(scenario.layout->gpus, "GPU"));
  return words;
}

bool has_cost(const WhatIf& result) {
  return result.before.cost_per_million_steps || result.after.cost_per_million_steps ||
         any_in(result.variants, [](const Variant& variant) {
           return variant.step.cost_per_million_steps.has_value();
         });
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

void note_assumptions(WhatIf& result, const Replay& after, bool is_pinned, bool is_simulated) {
  result.assumptions.emplace_back(
      is_pinned ? "Times are scaled so that the baseline matches the measured step."
      : is_simulated
          ? "The baseline step is simulated too."
          : "The profiler's overhead is estimated. If you have timed the step, give --step-ms.");
  if (after.throttle() > 1.02) {
    result.assumptions.push_back(
        fmt::format("Throttling slows compute-bound kernels by {} over a long run.",
                    format_percent(after.throttle() - 1)));
  }
  if (!result.hardware.empty() &&
      is_one_of(result.after.verdict.bound, {"launch", "sync", "input"}))
    result.assumptions.emplace_back(
        "The host limits this step, so a faster GPU cannot shorten it. Fix that first.");
  if (result.before.time.communication_ms > 0 && result.before.gpus == result.after.gpus) {
    result.assumptions.emplace_back(
        "Collectives take as long as recorded, waiting for other ranks included.");
  }
}

}  // namespace

WhatIf predict(const Timeline& timeline, std::span<const FixChoice> fixes, const Changes& changes,
               const AnalysisOptions& options) {
  const Prices prices(options.prices);
  const Workload workload(timeline, options.serving);
  const Experiment experiment(job_of(workload, options), fixes, changes);
  const Job& job = experiment.job;
  const Scenario scenario = scenario_of(experiment, changes);
  for (const std::string& setting : changes.set) {
    if (changes.on != "all") refuse_multiple_of_nothing(*scenario.gpu, setting);
  }
  const Experiment::Run run = experiment.run(scenario);
  WhatIf result{.path = timeline.path,
                .batch_scale = changes.batch_scale,
                .applied = run.applied,
                .declined = run.declined,
                .assumptions = run.assumptions,
                .warnings = reading_warnings(timeline, Severity::kLost),
                .hardware = name_hardware(changes, scenario)};

  result.before = describe(experiment, {.job = job, .memory = job.memory_use()},
                           Replay(job.program, job.machine));
  const std::optional<MeasuredStep> measured = measured_step(workload, options.step_ms);
  if (measured) {
    result.before.step_ms = measured->ms;
    result.before.step_ms_range = measured->range;
  }
  const Replay after(run.job.program, run.job.machine);
  capped_power(after, run.job.machine);
  const bool is_unchanged =
      result.applied.empty() && changes.batch_scale == 1 && result.hardware.empty();
  result.after = is_unchanged ? result.before : describe(experiment, run, after);
  for (Outcome* step : {&result.before, &result.after}) prices.charge(*step);
  result.variants = try_variants(experiment, changes, prices);
  if (!options.prices.empty() && !has_cost(result))
    result.warnings.push_back(
        {"unused-flag", 1,
         fmt::format("--price was not used: it has none for {}.",
                     result.after.gpu.empty() ? "an unknown GPU" : result.after.gpu)});
  Basis basis = run.basis;
  for (const Variant& variant : result.variants) basis = weakest(basis, basis_named(variant.basis));
  result.basis = name_of(basis);
  if (!result.variants.empty() && !scenario.gpu)
    result.assumptions.emplace_back("The host is unchanged.");
  if (const std::optional<Layout>& layout = scenario.layout) {
    const auto rate = [](const Outcome& step) {
      return share(step.batches, step.gpus * step.step_ms);
    };
    for (Variant& variant : result.variants)
      variant.efficiency = share(rate(variant.step), rate(result.before));
    if (scenario.cluster.gpu_mtbf_hours > 0)
      result.reliability =
          reliability_of(scenario.cluster, layout->gpus,
                         layout->gpus / (layout->zero > 0 ? 1 : layout->replicas()));
  }
  if (changes.sweep == "batch" && result.variants.back().is_chosen)
    result.largest_batch_scale =
        result.variants.back().step.batches / result.after.batches * changes.batch_scale;
  if (run.memory)
    result.assumptions.emplace_back(
        job.memory->basis() == "estimate" || workload.served.is_server()
            ? "Memory is estimated from shapes."
            : "Peak memory is the measured peak, plus a change estimated from shapes.");
  if (run.job.program.generates() && run.memory && run.job.machine.gpu &&
      (result.largest_batch_scale || !fits_with_stranded_cache(*run.memory, *run.job.machine.gpu)))
    result.assumptions.emplace_back(
        "A third of the KV cache's size is reserved for fragmentation in `generate`. "
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True avoids that.");
  if (run.cache)
    std::tie(result.cache_before, result.cache_after) =
        std::pair(run.cache->before, run.cache->after);
  if (!run.obstacle.empty()) {
    result.declined.push_back({run.job.machine.gpu->name, run.obstacle, true});
    result.warnings.push_back({"cannot-run", 1,
                               fmt::format("The job cannot run on {} as it is: {}.",
                                           run.job.machine.gpu->name, run.obstacle)});
  }
  reword_for_framework(workload, result);
  note_assumptions(result, after, measured.has_value(), timeline.is_simulated());

  if (options.draws_timelines) {
    const std::shared_ptr<TimelineViews> views = blank_views(job, timeline);
    draw_step(job, timeline, {}, *views);
    if (!is_unchanged) draw_step(run.job, timeline, {"after"}, *views);
    result.views = views;
  }
  if (changes.check_replay) result.replay_check = check_replay(workload, job.machine);
  if (!changes.trace_out.empty())
    write_file(changes.trace_out,
               write_trace(after.graph(), after.schedule(), run.job.machine.gpu));
  return result;
}

}  // namespace ridgeline
