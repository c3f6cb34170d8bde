#include "report/simulation.h"

#include "job/memory/fit.h"
#include "predict/memory_remedies.h"
#include "predict/prices.h"

namespace ridgeline {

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
  const double batch = std::max(1.0, recording.batch.value_or(1));
  if (recording.batch) simulation.largest_batch = largest_batch(job, batch);
  if (!simulation.fits) simulation.remedies = find_remedies(memory_problem_of(job, batch));
}

}  // namespace ridgeline
