#include "report/warnings.h"

#include <fmt/core.h>

#include <cmath>
#include <set>

#include "base/numbers.h"
#include "base/units.h"
#include "decode/timeline/lookup.h"

namespace ridgeline {
namespace {

constexpr double kMuchLonger = 1.25;
constexpr double kWorthSaying = 0.1;

bool has_ops(const Timeline& timeline) {
  return std::any_of(timeline.host.begin(), timeline.host.end(),
                     [](const HostEvent& event) { return event.kind == HostKind::kOp; });
}

std::optional<Note> roofline_warning(const Workload& workload, const Utilisation& utilisation) {
  if (workload.model && !workload.has_model_shapes) {
    return Note{"model-unused", 1,
                "--model gave no shapes: either no step says how many tokens it has, or the "
                "model's layers do not match the kernels."};
  }
  if (utilisation.unmodelled_fraction < kWorthSaying || workload.has_model_shapes)
    return std::nullopt;
  if (workload.served.is_server())
    return Note{"graph-shapes-unknown", 1,
                "A server's kernels have no shapes. To get a roofline, the decode bound and memory "
                "figures, give --model with the config.json."};
  if (workload.timeline.is_pytorch && workload.timeline.captures.empty() &&
      utilisation.graph_fraction > utilisation.unmodelled_fraction / 2) {
    return Note{
        "graph-shapes-unknown", 1,
        fmt::format(
            "{} of kernel time is inside graphs, where shapes are unknown: those kernels are "
            "classified by name. For a roofline, record with `run --graphs`, or without graphs.",
            format_percent(utilisation.graph_fraction))};
  }
  if (!workload.timeline.is_pytorch)
    return Note{"no-shapes", 1,
                std::string("What limits each kernel is unknown. ") +
                    (is_from_amd(workload.timeline)
                         ? "For a roofline, record with torch.profiler and record_shapes=True, "
                           "or use AMD's rocprof-compute."
                         : "Add the CSV of `ncu --set full --csv --page raw`, or use `run "
                           "--counters`.")};
  if (workload.timeline.inputs.size() == 1) {
    return Note{
        "no-shapes", 1,
        fmt::format("No shapes in this trace, so no roofline: record with {}record_shapes=True.",
                    has_ops(workload.timeline) ? "" : "ProfilerActivity.CPU too, and ")};
  }
  return Note{"unmodelled", 1,
              fmt::format("{} of kernel time has no cost model, and is left out of the roofline.",
                          format_percent(utilisation.unmodelled_fraction))};
}

std::optional<Note> pause_warning(const Timeline& timeline, double step_ms) {
  if (!timeline.recording) return std::nullopt;
  const double pause_ms = timeline.recording->epoch_pause_ms.value_or(0);
  const double steps = timeline.recording->steps_per_epoch.value_or(0);
  if (share(pause_ms, steps * step_ms) < kWorthSaying / 2) return std::nullopt;
  return Note{
      "epoch-pause", 1,
      fmt::format(
          "After every {} the job also pauses for {}, which is {} per step, because a loader "
          "restarts its workers. DataLoader(..., persistent_workers=True) keeps them alive.",
          format_count(steps, "step"), format_ms(pause_ms), format_ms(pause_ms / steps))};
}

std::optional<Note> first_time_warning(const Timeline& timeline) {
  constexpr double kWorthSayingMs = 500;
  if (!timeline.run_profile || timeline.run_profile->first_time_ms < kWorthSayingMs)
    return std::nullopt;
  return Note{"first-time-work", 1,
              fmt::format("Steps with new shapes spent {} in total on compiling, capturing or "
                          "autotuning. That happens once, so the timing began after them.",
                          format_ms(timeline.run_profile->first_time_ms))};
}

std::optional<Note> short_run_warning(const Timeline& timeline) {
  if (!timeline.run_profile || !timeline.recording || !(timeline.recording->was_stopped > 0))
    return std::nullopt;
  const RunProfile& run_profile = *timeline.run_profile;
  const std::string stopped = fmt::format("The job was stopped after {}",
                                          format_ms(run_profile.steps * run_profile.mean_ms));
  if (run_profile.loader && run_profile.loader->steps_per_epoch > 0 &&
      run_profile.loader->epoch_ends == 0)
    return Note{
        "no-epoch-end", 1,
        fmt::format("{}, before an epoch of {} had ended. What it does between epochs, such as "
                    "evaluating or saving, is not counted. Leave out --stop to see that.",
                    stopped, format_count(run_profile.loader->steps_per_epoch, "step"))};
  return Note{"stopped-early", 1,
              stopped + " of timing, so anything that happens less often is not counted."};
}

uint64_t count_unlike_steps(const Workload& workload) {
  std::vector<double> sizes;
  for (const Step& step : workload.steps.list) sizes.push_back(double(step.gpu_events.size()));
  const double usual = median(sizes);
  return static_cast<uint64_t>(std::count_if(sizes.begin(), sizes.end(), [usual](double size) {
    return std::abs(size - usual) > 2 + kWorthSaying * usual;
  }));
}

}  // namespace

std::vector<Note> reading_warnings(const Timeline& timeline, Severity severity) {
  std::vector<Note> warnings;
  if (timeline.recording && severity == Severity::kLost) {
    for (const auto& [id, message] : timeline.recording->notes)
      warnings.push_back({id, 1, message});
  }
  for (size_t i = 0; i < kDefectCount; ++i) {
    const DefectText text = describe(static_cast<Defect>(i));
    const Defects::Tally& tally = timeline.defects[static_cast<Defect>(i)];
    if (tally.count == 0 || text.loses_data != (severity == Severity::kLost)) continue;
    std::string message(text.message);
    if (tally.first_byte) message += fmt::format(" See byte {}.", *tally.first_byte);
    warnings.push_back({std::string(text.id), tally.count, std::move(message)});
  }
  return warnings;
}

std::vector<Note> analysis_warnings(const Workload& workload, const Report& report) {
  const Timeline& timeline = workload.timeline;
  if (timeline.gpu.empty()) {
    if (timeline.run_profile)
      return short_run_warning(timeline) ? std::vector{*short_run_warning(timeline)}
                                         : std::vector<Note>();
    if (!timeline.is_pytorch)
      return {{"no-gpu-activity", 1,
               std::string("There are no kernels in this file. ") +
                   (is_from_amd(timeline) ? "With rocprofv3, record with --kernel-trace."
                                          : "With nsys, record with --trace=cuda.")}};
    return {{"no-gpu-activity", 1,
             "There is no GPU activity in this trace. If the job uses a GPU, record with "
             "ProfilerActivity.CUDA."}};
  }
  std::vector<Note> warnings;
  if (report.gpu.empty()) {
    const std::string what = report.device_name.empty()
                                 ? "The trace does not name its GPU"
                                 : fmt::format("'{}' is not in the catalogue", report.device_name);
    warnings.push_back({"unknown-gpu", 1,
                        what + ", so there is no roofline. Give --gpu NAME (see `ridgeline gpus`) "
                               "or --gpu FILE.toml."});
  }
  if (auto warning = roofline_warning(workload, report.utilisation)) {
    warnings.push_back(std::move(*warning));
  }
  if (const std::optional<ServedBatch>& batch = workload.steps.list[0].batch;
      workload.has_model_shapes && batch && batch->decoding > 0 && batch->cached_tokens == 0) {
    warnings.push_back({"context-unknown", 1,
                        "The engine's annotations do not give the context length, so memory and "
                        "the largest batch leave out the KV cache."});
  }
  const StepSummary& step = report.step;
  if (auto warning = pause_warning(timeline, step.real_ms)) warnings.push_back(std::move(*warning));
  if (auto warning = first_time_warning(timeline)) warnings.push_back(std::move(*warning));
  if (auto warning = short_run_warning(timeline)) warnings.push_back(std::move(*warning));
  if (!step.is_measured && !timeline.is_simulated() &&
      step.profiled_ms > kMuchLonger * step.real_ms && step.real_ms > 0) {
    warnings.push_back({"profiler-cost", 1,
                        "The profiler slowed this step, so the real step time is an estimate. If "
                        "you have timed it, give --step-ms."});
  }
  if (const double mean_ms = report.profiled_time.total_ms();
      step.count > 1 && mean_ms > kMuchLonger * std::max(step.profiled_ms, step.real_ms)) {
    warnings.push_back({"uneven-steps", 1,
                        fmt::format("The recorded steps are uneven: the median takes {}, and the "
                                    "mean {}. Idle time and collectives as recorded are means.",
                                    format_ms(step.profiled_ms), format_ms(mean_ms))});
  }
  if (workload.steps.source == StepSource::kWholeTrace) {
    warnings.push_back({"no-steps", 1,
                        std::string("No steps were found, so the whole trace counts as one. ") +
                            (workload.timeline.is_pytorch
                                 ? "Call profiler.step() after each, under a schedule."
                                 : "Mark each with PyTorch's profiler.step(), JAX's "
                                   "StepTraceAnnotation or TensorFlow's Trace(step_num=...).")});
  }
  if (const uint64_t unlike = workload.served.list.empty() ? count_unlike_steps(workload) : 0) {
    warnings.push_back({"steps-differ", unlike,
                        "This describes the most common step. Some steps launch different work."});
  }
  std::set<int64_t> devices;
  for (const Stream& stream : timeline.streams) devices.insert(stream.device);
  if (devices.size() > 1) {
    warnings.push_back({"several-devices", devices.size(),
                        fmt::format("The step is that of the busiest GPU, number {}. Totals and "
                                    "tables pool all of them.",
                                    workload.device)});
  }
  return warnings;
}

}  // namespace ridgeline
