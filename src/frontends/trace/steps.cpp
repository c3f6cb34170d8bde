#include "frontends/trace/steps.h"

#include <algorithm>
#include <charconv>
#include <numeric>

#include "base/sorting.h"
#include "base/text.h"
#include "decode/timeline/lookup.h"
#include "frontends/trace/repeats.h"

namespace ridgeline {
namespace {

std::vector<Step> marked_steps(const Timeline& timeline) {
  std::vector<Step> marks;
  for (const HostEvent& event : timeline.host) {
    const std::string_view name =
        event.kind == HostKind::kAnnotation ? timeline.names[event.name] : "";
    if (!name.starts_with("ProfilerStep")) continue;
    const std::string_view digits = without_prefix(name, "ProfilerStep#");
    int64_t number = 0;
    const bool has_number =
        std::from_chars(digits.data(), digits.data() + digits.size(), number).ec == std::errc();
    marks.push_back({event, {}, has_number ? std::optional(number) : std::nullopt});
  }
  std::sort(marks.begin(), marks.end(),
            [](const Step& a, const Step& b) { return a.host.start_ns < b.host.start_ns; });
  std::vector<Step> steps;
  for (const Step& mark : marks) {
    // The same step, marked again on another thread.
    if (steps.empty() ||
        mark.host.start_ns >= std::midpoint(steps.back().host.start_ns, steps.back().host.end_ns))
      steps.push_back(mark);
  }
  return steps;
}

/// The op that the user's code called to launch an event, or else the launch itself.
Span launching_span(const Timeline& timeline, const GpuEvent& event) {
  if (event.launch == kNone) return event;
  const uint32_t op = outermost_op(timeline, event.launch);
  return timeline.host[op != kNone ? op : event.launch];
}

std::vector<Step> repeating_steps(const Timeline& timeline, std::span<const uint32_t> launched) {
  std::vector<uint32_t> names;
  std::vector<const GpuEvent*> kernels;
  std::vector<double> events_in_launch;
  for (const uint32_t index : launched) {
    const GpuEvent& event = timeline.gpu[index];
    // A graph launch is one symbol: the layers that repeat inside it are not steps.
    if (kernels.empty() || event.launch == kNone || event.launch != kernels.back()->launch) {
      names.push_back(event.name);
      kernels.push_back(&event);
      events_in_launch.push_back(0);
    }
    ++events_in_launch.back();
  }
  const std::vector<size_t> starts = find_repeats(names, events_in_launch);
  std::vector<Span> steps;
  for (const size_t start : starts) {
    const int64_t start_ns = launching_span(timeline, *kernels[start]).start_ns;
    if (!steps.empty() && start_ns <= steps.back().start_ns) return {};  // all inside one op
    if (!steps.empty()) steps.back().end_ns = start_ns;
    steps.push_back({start_ns, start_ns});
  }
  if (steps.empty()) return {};
  // Nothing marks the end of the last step: give it the same tail as the one before.
  const Span before_last = launching_span(timeline, *kernels[starts.back() - 1]);
  const int64_t tail_ns = std::max<int64_t>(0, steps.back().start_ns - before_last.end_ns);
  steps.back().end_ns = launching_span(timeline, *kernels.back()).end_ns + tail_ns + 1;
  std::vector<Step> found;
  for (const Span& span : steps) found.push_back({span});
  return found;
}

}  // namespace

int64_t launch_time_ns(const Timeline& timeline, const GpuEvent& event) {
  return event.launch == kNone ? event.start_ns : timeline.host[event.launch].start_ns;
}

std::vector<uint32_t> in_launch_order(const Timeline& timeline, int64_t device) {
  std::vector<std::pair<int64_t, uint32_t>> order;
  order.reserve(timeline.gpu.size());
  const bool any_launch = std::any_of(timeline.gpu.begin(), timeline.gpu.end(),
                                      [](const GpuEvent& event) { return event.launch != kNone; });
  for (uint32_t i = 0; i < timeline.gpu.size(); ++i) {
    const GpuEvent& event = timeline.gpu[i];
    if (timeline.streams[event.stream].device != device) continue;
    if (event.launch != kNone || !any_launch)
      order.emplace_back(launch_time_ns(timeline, event), i);
  }
  sort_runs(order);
  std::vector<uint32_t> indices;
  indices.reserve(order.size());
  for (const auto& [time_ns, index] : order) indices.push_back(index);
  return indices;
}

std::vector<Step> with_events(const Timeline& timeline, std::span<const uint32_t> launched,
                              const std::vector<Step>& marks) {
  const auto first_from = [&](int64_t time_ns) {
    return std::partition_point(launched.begin(), launched.end(), [&](uint32_t index) {
      return launch_time_ns(timeline, timeline.gpu[index]) < time_ns;
    });
  };

  std::vector<Step> steps;
  for (Step step : marks) {
    step.gpu_events = {first_from(step.host.start_ns), first_from(step.host.end_ns)};
    // The profiler opens one more step as it stops, in which nothing runs.
    if (!step.gpu_events.empty() || launched.empty()) steps.push_back(step);
  }
  return steps;
}

Steps find_steps(const Timeline& timeline, std::span<const uint32_t> launched) {
  Steps steps{with_events(timeline, launched, marked_steps(timeline)), StepSource::kProfilerStep};
  if (steps.list.empty()) {
    steps = {with_events(timeline, launched, repeating_steps(timeline, launched)),
             StepSource::kLaunchPattern};
  }
  if (steps.list.empty()) steps = {{{whole_span(timeline), launched}}, StepSource::kWholeTrace};
  return steps;
}

}  // namespace ridgeline
