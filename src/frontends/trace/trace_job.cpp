#include "frontends/trace/trace_job.h"

#include <set>

#include "base/lists.h"
#include "base/numbers.h"
#include "decode/timeline/lookup.h"
#include "frontends/trace/graph_shapes.h"
#include "frontends/trace/recorded_memory.h"
#include "frontends/trace/usual_step.h"
#include "machine/hardware/catalogue.h"

namespace ridgeline {
namespace {

bool lacks_steady_state(const Workload& workload) {
  constexpr size_t kFewKernels = 10;
  const Steps& steps = workload.steps;
  if (steps.source != StepSource::kLaunchPattern && steps.source != StepSource::kWholeTrace)
    return false;
  const auto [shortest, longest] = std::minmax_element(
      steps.list.begin(), steps.list.end(),
      [](auto& a, auto& b) { return a.host.duration_ns() < b.host.duration_ns(); });
  return workload.launched.size() < kFewKernels ||
         (steps.list.size() < 4 && longest->host.duration_ns() > 10 * shortest->host.duration_ns());
}

/// Whether so many kernels may be missing that idle time means nothing.
bool misses_kernels(const Workload& workload) {
  constexpr double kManyMissing = 0.2;
  const Timeline& timeline = workload.timeline;
  if (timeline.defects[Defect::kTruncated].count +
          timeline.defects[Defect::kCorruptCompression].count >
      0)
    return true;
  const auto missing = static_cast<double>(timeline.defects[Defect::kLaunchWithoutKernel].count);
  if (missing == 0) return false;
  double launches = 0;
  double graph_launches = 0;
  for (const HostEvent& event : timeline.host) {
    if (event.call == CallKind::kLaunch) ++launches;
    if (event.call == CallKind::kGraphLaunch) ++graph_launches;
  }
  std::set<uint32_t> graphs_with_kernels;
  for (const GpuEvent& event : timeline.gpu) {
    if (workload.is_in_graph(event)) graphs_with_kernels.insert(event.launch);
  }
  const double graphs_missing = graph_launches - static_cast<double>(graphs_with_kernels.size());
  return missing > kManyMissing * (launches + graph_launches) ||
         graphs_missing > kManyMissing * graph_launches;
}

JobFacts facts_of(const Workload& workload, const AnalysisOptions& options) {
  const Timeline& timeline = workload.timeline;
  const bool has_loader = timeline.run_profile && timeline.run_profile->loader;
  const LoaderProfile* loader = has_loader ? &*timeline.run_profile->loader : nullptr;
  return {
      .path = timeline.path,
      .is_recorded = !timeline.is_simulated(),
      .is_pytorch = timeline.is_pytorch,
      .has_shapes = timeline.inputs.size() > 1,
      .has_borrowed_shapes = !workload.ops.shape_sources.empty(),
      .is_one_step = workload.steps.list.size() == 1 && !workload.served.is_server(),
      .lacks_steady_state = lacks_steady_state(workload),
      .misses_kernels = misses_kernels(workload),
      .misses_launches =
          !any_in(timeline.gpu, [](const GpuEvent& event) { return event.launch != kNone; }),
      .misses_ranks = misses_ranks(workload, options.ranks_given),
      .has_models =
          timeline.recording && has_frames(timeline) && timeline.recording->recorder != "cupti",
      .has_array_dataset = loader != nullptr && loader->is_array,
      .has_iterable_dataset = loader != nullptr && loader->is_iterable,
      .cores = loader != nullptr ? loader->cores : 0,
      .searches_convolutions = timeline.run_profile && timeline.run_profile->searches_convolutions,
      .power_w = timeline.recording ? timeline.recording->power_w : std::nullopt,
      .accesses = timeline.accesses};
}

MeasuredMemory measured_memory(const Timeline& timeline) {
  if (!timeline.peak_allocated_bytes) return {};
  MeasuredMemory measured{*timeline.peak_allocated_bytes / kBytesPerMib};
  if (const std::optional<Recording>& recording = timeline.recording;
      recording && recording->resident_bytes) {
    measured.resident_mib = *recording->resident_bytes / kBytesPerMib;
    measured.loading_peak_mib = recording->loading_peak_bytes.value_or(0) / kBytesPerMib;
  }
  return measured;
}

MemoryModel memory_model_of(const Workload& workload, const Program& program) {
  std::optional<ServedModel> served;
  if (workload.has_model_shapes) served = {*workload.model, tensor_ways_of(workload)};
  MemoryModel model(program, served);
  const MemoryUse estimate = model.footprint() ? model.footprint()->peak : MemoryUse();
  model.calibrate(program, measured_memory(workload.timeline),
                  recorded_footprint(workload, estimate));
  return model;
}

}  // namespace

bool misses_ranks(const Workload& workload, size_t ranks_given) {
  const Timeline& timeline = workload.timeline;
  // A trace that does not give the job's size, but has collectives, has at least one peer.
  const size_t world_size = timeline.world_size > 0 ? timeline.world_size : 2;
  return !workload.collectives.empty() && !timeline.is_simulated() && ranks_given < world_size;
}

Device recorded_device(const Workload& workload) {
  const std::vector<Device>& devices = workload.timeline.devices;
  const auto same = std::find_if(devices.begin(), devices.end(), [&](const Device& device) {
    return device.id == workload.device;
  });
  // ROCm numbers its events' devices after the CPUs, unlike its list of them.
  return same != devices.end() ? *same : devices.empty() ? Device{} : devices.front();
}

Machine machine_of(const Workload& workload, const AnalysisOptions& options) {
  return {options.gpu ? options.gpu : match_gpu(recorded_device(workload))};
}

Job timed_job_of(const Workload& workload, const AnalysisOptions& options) {
  const Machine machine = machine_of(workload, options);
  return {.program = real_step(workload, machine, options.step_ms),
          .machine = machine,
          .facts = facts_of(workload, options)};
}

Job job_of(const Workload& workload, const AnalysisOptions& options) {
  Job job = timed_job_of(workload, options);
  job.memory = std::make_shared<MemoryModel>(memory_model_of(workload, job.program));
  return job;
}

}  // namespace ridgeline
