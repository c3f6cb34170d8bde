#include "report/recorded_step.h"

#include "base/coverage.h"
#include "base/lists.h"
#include "base/numbers.h"
#include "decode/timeline/call_kind.h"
#include "decode/timeline/lookup.h"
#include "machine/simulator/time_splitter.h"

namespace ridgeline {
namespace {

Span gpu_span(const Timeline& timeline, const Step& step) {
  if (step.gpu_events.empty()) return {step.host.start_ns, step.host.start_ns};
  Span span = timeline.gpu[step.gpu_events[0]];
  for (const uint32_t index : step.gpu_events) {
    span.start_ns = std::min(span.start_ns, timeline.gpu[index].start_ns);
    span.end_ns = std::max(span.end_ns, timeline.gpu[index].end_ns);
  }
  return span;
}

std::string source_name(StepSource source) {
  if (source == StepSource::kProfilerStep) return "profiler-step";
  if (source == StepSource::kForwardPass) return "forward-pass";
  return source == StepSource::kLaunchPattern ? "launch-pattern" : "whole-trace";
}

}  // namespace

Span step_window(const Workload& workload) {
  const Step& first = workload.steps.list.front();
  const Step& last = workload.steps.list.back();
  const int64_t first_event_ns = gpu_span(workload.timeline, first).start_ns;
  int64_t free_ns = first.host.start_ns;
  for (const GpuEvent& event : workload.timeline.gpu) {
    if (event.start_ns >= first_event_ns) break;
    if (workload.is_on_device(event)) free_ns = std::max(free_ns, event.end_ns);
  }
  // A host that waits before the first recorded kernel waits for kernels from before the trace.
  for (const Thread& thread : workload.timeline.threads) {
    for (const uint32_t index : events_in(workload.timeline, thread, {0, first_event_ns + 1})) {
      const HostEvent& event = workload.timeline.host[index];
      if (is_sync(event.call) && event.end_ns <= first_event_ns)
        free_ns = std::max(free_ns, event.end_ns);
    }
  }
  // So does a first kernel that starts long after its launch.
  constexpr int64_t kLongWaitNs = 1'000'000;
  const auto was_launched_long_before = [&](uint32_t index) {
    const GpuEvent& event = workload.timeline.gpu[index];
    return event.start_ns == first_event_ns && event.launch != kNone &&
           workload.timeline.host[event.launch].end_ns + kLongWaitNs < event.start_ns;
  };
  if (any_in(first.gpu_events, was_launched_long_before)) free_ns = first_event_ns;
  return {std::min(free_ns, first_event_ns),
          std::max(last.host.end_ns, gpu_span(workload.timeline, last).end_ns)};
}

StepSummary summarise_steps(const Workload& workload) {
  const Timeline& timeline = workload.timeline;
  std::vector<double> host_ns;
  std::vector<double> gpu_ns;
  std::vector<double> kernels;
  Coverage covered;
  for (const Step& step : workload.steps.list) {
    host_ns.push_back(step.host.duration_ns());
    gpu_ns.push_back(covered.add(gpu_span(timeline, step)));
    kernels.push_back(static_cast<double>(
        std::count_if(step.gpu_events.begin(), step.gpu_events.end(),
                      [&](uint32_t i) { return timeline.gpu[i].kind == GpuKind::kKernel; })));
  }
  return {workload.steps.list.size(), source_name(workload.steps.source), median(kernels),
          std::max(median(host_ns), median(gpu_ns)) / kNsPerMs};
}

RecordedTime split_recorded_time(const Workload& workload, const std::optional<Gpu>& gpu) {
  const Timeline& timeline = workload.timeline;
  const Span window = step_window(workload);
  TimeSplitter splitter(window);
  for (uint32_t i = 0; i < timeline.gpu.size(); ++i) {
    const GpuEvent& event = timeline.gpu[i];
    if (!workload.is_on_device(event)) continue;
    const OpCall* call = workload.call_of(i);
    const Work* work = call == nullptr ? nullptr : &workload.ops.variants[call->variant].work;
    splitter.add(event, resource_of(workload.traits(event), work, gpu));
  }
  const auto steps = static_cast<double>(workload.steps.list.size());
  return {splitter.split(steps), splitter.communication_ns() / steps / kNsPerMs};
}

}  // namespace ridgeline
