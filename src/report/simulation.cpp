#include "report/simulation.h"

#include "decode/timeline/whole_run.h"
#include "job/memory/fit.h"
#include "predict/prices.h"

namespace ridgeline {
namespace {

/// The parts come from the steps that the recording keeps, and the peak may lie elsewhere.
void extend_parts_to_peak(const WholeRun& run, MemoryUse& parts) {
  const double unknown_weights_mib =
      std::clamp(run.weights_mib - parts.weights_mib, 0.0, parts.other_mib);
  parts.weights_mib += unknown_weights_mib;
  parts.other_mib -= unknown_weights_mib;
  const double excess_mib = run.peak_mib - parts.total_mib();
  if (excess_mib <= 0) return;
  const bool is_computing = run.peak_phase == "step" || run.peak_phase == "longest-batch";
  (run.peak_phase == "longest-answer" ? parts.kv_cache_mib
   : is_computing                     ? parts.activations_mib
                                      : parts.other_mib) += excess_mib;
}

void describe_memory_of(const WholeRun& run, Simulation& simulation) {
  if (!run.is_in_doubt(simulation.room_mib)) simulation.fits = run.fits_in(simulation.room_mib);
  simulation.unseen = run.unseen;
  simulation.peak_phase = run.peak_phase;
  simulation.peak_source = run.peak_source;
  if (run.peak_mib <= simulation.room_mib) simulation.stranded_mib = run.stranded_mib;
  simulation.growth = run.growth;
  if (!run.search) return;
  const FitSearch& search = *run.search;
  simulation.is_searched = true;
  simulation.remedies = search.remedies;
  if (!search.setting) return;
  simulation.batch = search.setting->value;
  simulation.batch_setting = search.setting->name;
  simulation.largest_batch = search.largest_batch;
  if (search.largest_batch > 0) simulation.largest_batch_peak_mib = search.largest_batch_peak_mib;
  simulation.may_fit_more = search.may_fit_more;
}

void describe_pace_of(const WholeRun& run, double step_ms, Simulation& simulation) {
  constexpr double kMsPerHour = 3.6e6;
  if (!(step_ms > 0)) return;
  if (run.step_samples > 0) simulation.samples_per_s = 1e3 * run.step_samples / step_ms;
  if (run.step_tokens > 0) simulation.tokens_per_s = 1e3 * run.step_tokens / step_ms;
  if (run.run_steps == 0) return;
  simulation.run_steps = run.run_steps;
  simulation.run_hours = run.run_steps * step_ms / kMsPerHour;
  if (simulation.cost_per_million_steps)
    simulation.run_cost = *simulation.cost_per_million_steps * run.run_steps / 1e6;
}

}  // namespace

void describe_simulation(const Timeline& timeline, const Job& job, const AnalysisOptions& options,
                         Report& report) {
  if (!timeline.is_simulated() || !job.machine.gpu) return;
  const WholeRun run = timeline.whole_run ? *timeline.whole_run
                                          : WholeRun{report.memory.peak_mib.value_or(0), "step"};
  Simulation& simulation = report.simulation.emplace();
  simulation.room_mib = spare_mib({}, *job.machine.gpu);
  simulation.batch = timeline.recording->batch;
  simulation.gpus = std::max(1U, timeline.world_size);
  describe_memory_of(run, simulation);
  if (report.memory.at_peak) extend_parts_to_peak(run, *report.memory.at_peak);

  Outcome step{.step_ms = report.step.real_ms, .gpu = report.gpu, .gpus = simulation.gpus};
  Prices(options.prices).charge(step);
  simulation.cost_per_million_steps = step.cost_per_million_steps;
  describe_pace_of(run, step.step_ms, simulation);
}

}  // namespace ridgeline
