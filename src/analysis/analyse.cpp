#include "analysis/analyse.h"

#include "analysis/advice.h"
#include "analysis/idle.h"
#include "analysis/kernels.h"
#include "analysis/memory.h"
#include "analysis/pictures.h"
#include "analysis/real_time.h"
#include "analysis/serving.h"
#include "analysis/step_time.h"
#include "analysis/tables.h"
#include "analysis/utilisation.h"
#include "analysis/warnings.h"
#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "hardware/catalogue.h"

namespace ridgeline {
namespace {

Device recorded_device(const Workload& workload) {
  const std::vector<Device>& devices = workload.timeline.devices;
  const auto same = std::find_if(devices.begin(), devices.end(), [&](const Device& device) {
    return device.id == workload.device;
  });
  // ROCm numbers its events' devices after the CPUs, unlike its list of them.
  return same != devices.end() ? *same : devices.empty() ? Device{} : devices.front();
}

std::optional<MeasuredPower> measured_power(const Timeline& timeline, double step_ms) {
  if (!timeline.recording || !timeline.recording->power_w) return std::nullopt;
  const Recording& recording = *timeline.recording;
  return MeasuredPower{
      *recording.power_w, *recording.power_w * step_ms / 1e3, recording.sm_mhz,
      recording.temperature_c,
      throttle_names(static_cast<uint64_t>(recording.throttle_reasons.value_or(0)))};
}

void describe_memory(const MemoryModel& model, Report& report) {
  report.memory.basis = model.basis();
  const std::optional<Footprint>& footprint = model.footprint();
  if (!footprint) return;
  report.memory = {model.basis(), footprint->peak, footprint->curve, footprint->largest};
  if (!report.peak_memory_mib) report.peak_memory_mib = footprint->peak.total_mib();
}

}  // namespace

Machine machine_of(const Workload& workload, const Question& question) {
  return {question.gpu ? question.gpu : match_gpu(recorded_device(workload))};
}

std::string basis_of(const Machine& machine, const Workload& workload) {
  const bool is_measured = machine.gpu && is_one_of(machine.gpu->name, {"H100-SXM", "H200"});
  return is_measured && workload.ops.origins.empty() ? "validated" : "modelled";
}

Claim claim_to_lead(const Workload& workload) {
  const double exposed_ms = split_recorded_time(workload, std::nullopt).split.communication_ms;
  return {!workload.timeline.gpu.empty(), summarise_steps(workload).profiled_ms - exposed_ms};
}

Report analyse_steps(const Workload& workload, const Question& question, bool wants_advice) {
  const Timeline& timeline = workload.timeline;
  const Machine machine = machine_of(workload, question);
  const std::optional<Gpu>& gpu = machine.gpu;

  Report report{.path = timeline.path,
                .device_name = recorded_device(workload).name,
                .gpu = gpu ? gpu->name : "",
                .basis = basis_of(machine, workload)};
  report.step = summarise_steps(workload);
  const RecordedTime recorded = split_recorded_time(workload, gpu);
  report.profiled_time = recorded.split;
  report.communication_total_ms = recorded.communication_total_ms;
  report.idle = explain_idle_time(workload);

  const Program program = real_step(workload, machine, question.step_ms);
  const Replay replay(program, machine);
  const std::optional<MeasuredStep> measured = measured_step(workload, question.step_ms);
  report.step.is_measured = measured.has_value();
  report.step.real_ms = measured ? measured->ms : replay.step_ms();
  report.step.real_ms_range = measured ? measured->range : replay.step_ms_range();
  report.power = measured_power(timeline, report.step.real_ms);
  if (!report.power && !timeline.gpu.empty()) report.power = replay.power();
  const VerdictEvidence evidence = gather_evidence(program, replay, machine, workload);
  report.real_time = evidence.time;
  report.verdict = judge(evidence);
  report.critical_path = trace_critical_path(replay);
  // Advice would rest on the same idle time that the verdict could not trust.
  const bool is_start_up = evidence.is_thin && is_large_part(evidence.time.idle_ms, evidence.time);
  if (wants_advice && !evidence.misses_kernels && !is_start_up && !timeline.gpu.empty())
    advise(program, machine, timeline, report);

  if (wants_advice && question.draws_pictures)
    report.pictures = picture_fixes(program, machine, workload, report);
  report.utilisation = measure_utilisation(workload, gpu, report.step.real_ms);
  if (timeline.peak_allocated_bytes) {
    report.peak_memory_mib = *timeline.peak_allocated_bytes / kBytesPerMib;
  }
  if (wants_advice) describe_memory(MemoryModel(workload, program), report);
  report.ops = time_by_op(workload, gpu);
  report.kernels = time_by_kernel(workload);
  if (wants_advice) judge_launches(workload, gpu, report);
  report.classes = time_by_class(workload);
  report.annotations = time_by_annotation(workload);
  report.warnings = reading_warnings(timeline, Harm::kLost);
  append(report.warnings, analysis_warnings(workload, report));
  append(report.warnings, reading_warnings(timeline, Harm::kRepaired));
  return report;
}

Report analyse(const Workload& workload, const Question& question) {
  Report report = analyse_steps(workload, question, true);
  if (!workload.served.list.empty()) describe_serving(workload, question, report);
  return report;
}

}  // namespace ridgeline
