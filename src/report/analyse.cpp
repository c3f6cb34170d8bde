#include "report/analyse.h"

#include <fmt/core.h>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/parallel.h"
#include "base/text.h"
#include "base/units.h"
#include "frontends/trace/usual_step.h"
#include "job/basis.h"
#include "job/memory/memory_model.h"
#include "machine/hardware/catalogue.h"
#include "machine/simulator/replayed_step.h"
#include "predict/advice.h"
#include "report/diagnoses/cause.h"
#include "report/diagnoses/verdict.h"
#include "report/framework_advice.h"
#include "report/host_places.h"
#include "report/kernels.h"
#include "report/recorded_idle.h"
#include "report/recorded_step.h"
#include "report/serving.h"
#include "report/simulation.h"
#include "report/tables.h"
#include "report/timeline_views.h"
#include "report/utilisation.h"
#include "report/warnings.h"

namespace ridgeline {
namespace {

std::optional<Power> measured_power(const Timeline& timeline, double step_ms) {
  if (!timeline.recording || !timeline.recording->power_w) return std::nullopt;
  const Recording& recording = *timeline.recording;
  return Power{*recording.power_w, *recording.power_w * step_ms / 1e3, recording.sm_mhz,
               recording.temperature_c,
               throttle_names(static_cast<uint64_t>(recording.throttle_reasons.value_or(0)))};
}

/// Advice would rest on the same idle time that the verdict could not trust.
bool is_trusted(const Job& job, const Report& report) {
  const bool is_start_up =
      job.facts.lacks_steady_state && is_large_part(report.real_time.idle_ms, report.real_time);
  return !job.facts.misses_kernels && !is_start_up;
}

void describe_real_step(const Workload& workload, const Job& job, const AnalysisOptions& options,
                        bool wants_advice, Report& report) {
  const Timeline& timeline = workload.timeline;
  const Replay replay(job.program, job.machine);
  const std::optional<MeasuredStep> measured = measured_step(workload, options.step_ms);
  report.step.is_measured = measured.has_value();
  report.step.real_ms = measured ? measured->ms : replay.step_ms();
  report.step.real_ms_range = measured ? measured->range : replay.step_ms_range();
  report.power = measured_power(timeline, report.step.real_ms);
  if (!report.power && !timeline.gpu.empty()) report.power = replay.power();
  report.real_time = split_time(replay);
  report.verdict = judge(job, replay, report.real_time);
  report.critical_path = trace_critical_path(replay);
  if (timeline.recording && timeline.recording->busy_percent)
    report.step.gpu_busy_fraction = *timeline.recording->busy_percent / 100;

  const GpuPlaces places(job, replay);
  report.modules = places.by_module();
  report.sources = places.by_source();
  describe_host(workload, job, replay, places, report);
  if (!wants_advice || !is_trusted(job, report)) return;
  // One after the other, since each holds a copy of the job, and a long step takes megabytes.
  report.diagnoses = diagnose(job, replay, report.warnings);
  if (!timeline.gpu.empty()) advise(job, report);
}

/// The real step counts such time as busy, so the recorded one must too.
std::optional<Note> count_unrecorded_work(Report& report) {
  constexpr double kLargePartOfStep = 0.05;
  const auto row = std::ranges::find(report.idle, kUnrecordedWork, &IdleCause::cause);
  if (row == report.idle.end()) return std::nullopt;
  const double ms = std::min(row->step_ms, report.profiled_time.idle_ms);
  report.idle.erase(row);
  report.profiled_time.idle_ms -= ms;
  report.profiled_time.other_kernels_ms += ms;
  if (ms < kLargePartOfStep * report.profiled_time.total_ms()) return std::nullopt;
  return Note{"unrecorded-graph-nodes", 1,
              fmt::format("A graph runs for {} per step, but the trace has none of its kernels. "
                          "That time counts as busy, and is in no table.",
                          format_ms(ms))};
}

void describe_memory(const MemoryModel& model, Report& report) {
  report.memory.basis = model.basis();
  const std::optional<Footprint>& footprint = model.footprint();
  if (!footprint) return;
  report.memory = {report.memory.peak_mib.value_or(footprint->peak.total_mib()), model.basis(),
                   footprint->peak, footprint->curve, footprint->largest};
}

/// The parts of a report that only add up events, and need no replay.
Report describe_recording(const Workload& workload, const std::optional<Gpu>& gpu) {
  Report report{.path = workload.timeline.path,
                .device_name = recorded_device(workload).name,
                .gpu = gpu ? gpu->name : ""};
  report.step = summarise_steps(workload);
  const RecordedTime recorded = split_recorded_time(workload, gpu);
  report.profiled_time = recorded.split;
  report.communication = {recorded.communication_total_ms, recorded.split.communication_ms};
  report.ops = time_by_op(workload, gpu);
  report.kernels = time_by_kernel(workload);
  report.classes = time_by_class(workload);
  report.annotations = time_by_annotation(workload);
  report.idle = explain_idle_time(workload);
  return report;
}

}  // namespace

RankScore score_rank(const Workload& workload) {
  const double exposed_ms = split_recorded_time(workload, std::nullopt).split.communication_ms;
  return {!workload.timeline.gpu.empty(), summarise_steps(workload).profiled_ms - exposed_ms};
}

Report analyse_steps(const Workload& workload, const AnalysisOptions& options, bool wants_advice) {
  const Timeline& timeline = workload.timeline;
  const std::optional<Gpu> gpu = machine_of(workload, options).gpu;
  Job job;
  Report report;
  in_parallel(
      [&] { job = wants_advice ? job_of(workload, options) : timed_job_of(workload, options); },
      [&] { report = describe_recording(workload, gpu); });
  report.basis = name_of(basis_of(job));
  const std::optional<Note> unrecorded = count_unrecorded_work(report);

  describe_real_step(workload, job, options, wants_advice, report);

  if (wants_advice && options.draws_timelines) {
    const std::shared_ptr<TimelineViews> views = blank_views(job, timeline);
    draw_fixes(job, timeline, report, *views);
    report.views = views;
  }
  report.utilisation = measure_utilisation(workload, gpu, report.step.real_ms);
  if (timeline.peak_allocated_bytes) {
    report.memory.peak_mib = *timeline.peak_allocated_bytes / kBytesPerMib;
  }
  if (wants_advice) describe_memory(*job.memory, report);
  if (wants_advice) describe_simulation(timeline, job, options, report);
  if (wants_advice) judge_launches(workload, gpu, report);
  const std::vector<Note> lost = reading_warnings(timeline, Severity::kLost);
  report.warnings.insert(report.warnings.begin(), lost.begin(), lost.end());
  if (unrecorded) report.warnings.push_back(*unrecorded);
  if (gpu && !options.gpu) append(report.warnings, match_warnings(recorded_device(workload), *gpu));
  append(report.warnings, analysis_warnings(workload, report));
  append(report.warnings, reading_warnings(timeline, Severity::kRepaired));
  return report;
}

Report analyse(const Workload& workload, const AnalysisOptions& options) {
  Report report = analyse_steps(workload, options, true);
  if (!workload.served.list.empty()) describe_serving(workload, options, report);
  if (workload.timeline.auto_run) report.auto_run = *workload.timeline.auto_run;
  reword_for_framework(workload, report);
  return report;
}

}  // namespace ridgeline
