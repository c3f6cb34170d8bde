#include "analysis/analyse.h"

#include <map>

#include "analysis/idle.h"
#include "analysis/step_time.h"
#include "analysis/tables.h"
#include "analysis/utilisation.h"
#include "analysis/verdict.h"
#include "analysis/warnings.h"
#include "base/lists.h"
#include "base/numbers.h"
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

Verdict recorded_verdict(const Workload& workload, const Report& report) {
  std::map<std::string, double> by_cause_ms;
  for (const IdleCause& row : report.idle) by_cause_ms[row.cause] += row.step_ms;
  const std::map<std::string, HostLimit> limits{{"input", HostLimit::kInput},
                                                {"sync", HostLimit::kSync},
                                                {"pageable-copy", HostLimit::kPageableCopy},
                                                {"allocation", HostLimit::kAllocation},
                                                {"launch", HostLimit::kLaunch},
                                                {"unknown", HostLimit::kUnknown}};
  VerdictEvidence evidence{.time = report.profiled_time,
                           .kernels = report.step.kernels,
                           .misses_kernels = misses_kernels(workload)};
  double most_ms = 0;
  for (const auto& [cause, limit] : limits) {
    if (by_cause_ms[cause] <= most_ms) continue;
    most_ms = by_cause_ms[cause];
    evidence.host_limit = limit;
  }
  Verdict verdict = judge(evidence);
  verdict.reason += " This is the trace as recorded: the profiler slows the host.";
  return verdict;
}

}  // namespace

Report analyse(const Timeline& timeline, const std::optional<Gpu>& chosen_gpu) {
  const Workload workload(timeline);
  const Device device = recorded_device(workload);
  const std::optional<Gpu> gpu = chosen_gpu ? chosen_gpu : match_gpu(device);

  Report report{.path = timeline.path, .device_name = device.name, .gpu = gpu ? gpu->name : ""};
  report.step = summarise_steps(workload);
  const RecordedTime recorded = split_recorded_time(workload, gpu);
  report.profiled_time = recorded.split;
  report.communication_total_ms = recorded.communication_total_ms;
  report.idle = explain_idle_time(workload);
  report.verdict = recorded_verdict(workload, report);
  report.utilisation = measure_utilisation(workload, gpu, report.step.profiled_ms);
  if (timeline.peak_allocated_bytes) {
    report.peak_memory_mib = *timeline.peak_allocated_bytes / kBytesPerMib;
  }
  report.ops = time_by_op(workload, gpu);
  report.kernels = time_by_kernel(workload);
  report.classes = time_by_class(workload);
  report.annotations = time_by_annotation(workload);
  report.warnings = reading_warnings(timeline, Harm::kLost);
  append(report.warnings, analysis_warnings(workload, report));
  append(report.warnings, reading_warnings(timeline, Harm::kRepaired));
  return report;
}

}  // namespace ridgeline
