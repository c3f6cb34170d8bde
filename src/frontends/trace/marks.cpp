#include "frontends/trace/marks.h"

#include <algorithm>

#include "base/sorting.h"
#include "decode/timeline/call_kind.h"
#include "decode/timeline/lookup.h"

namespace ridgeline {
namespace {

constexpr double kForegroundShare = 0.02;  // of the launches

void mark_thread(const Timeline& timeline, std::span<const uint32_t> events, Marks& marks) {
  int64_t covered_until_ns = INT64_MIN;  // nothing inside a loader or a marked call is a mark
  for (const uint32_t index : events) {
    const HostEvent& event = timeline.host[index];
    if (event.start_ns < covered_until_ns) continue;
    const std::string_view name = timeline.names[event.name];
    if (name.starts_with("Optimizer.step")) marks.optimizer = name;
    if (name == "torch::autograd::AccumulateGrad") {
      marks.list.push_back({Mark::Kind::kStoreGradient, index});
      continue;
    }
    if (is_sync(event.call)) {
      marks.list.push_back({Mark::Kind::kSync, index});
    } else if (event.call == CallKind::kAllocate || event.call == CallKind::kFree) {
      marks.list.push_back({Mark::Kind::kAllocate, index});
    } else if (is_data_loader(timeline, event)) {
      marks.list.push_back({Mark::Kind::kLoad, index});
    } else {
      continue;
    }
    covered_until_ns = event.end_ns;
  }
}

}  // namespace

Timestamps::Timestamps(std::vector<int64_t> times_ns) : times_ns_(std::move(times_ns)) {
  sort_runs(times_ns_);
}

size_t Timestamps::count_before(int64_t time_ns) {
  while (place_ > 0 && times_ns_[place_ - 1] >= time_ns) --place_;
  while (place_ < times_ns_.size() && times_ns_[place_] < time_ns) ++place_;
  return place_;
}

double Timestamps::count_in(Span span) {
  const size_t before = count_before(span.start_ns);
  return static_cast<double>(count_before(span.end_ns + 1) - before);
}

Marks find_marks(const Workload& workload, Span window, std::span<const uint32_t> events) {
  const Timeline& timeline = workload.timeline;
  Marks marks;
  // Steps that were inferred end where the next begins, with no event to show it.
  if ((workload.steps.source == StepSource::kLaunchPattern ||
       workload.steps.source == StepSource::kForwardPass) &&
      window.end_ns <= workload.steps.list.back().host.end_ns)
    marks.host_end_ns = window.end_ns;
  std::vector<double> launches(timeline.threads.size());
  for (size_t first = 0, end = 0; first < events.size(); first = end) {
    const uint32_t call = timeline.gpu[events[first]].launch;
    while (end < events.size() && timeline.gpu[events[end]].launch == call) ++end;
    if (call == kNone) continue;
    marks.list.push_back({Mark::Kind::kLaunch, call, events.subspan(first, end - first)});
    ++launches[timeline.host[call].thread];
  }
  const double min_launches = kForegroundShare * static_cast<double>(marks.list.size());
  std::vector<int64_t> call_starts_ns;
  std::vector<int64_t> op_starts_ns;
  for (size_t i = 0; i < timeline.threads.size(); ++i) {
    const std::span<const uint32_t> own = events_in(timeline, timeline.threads[i], window);
    for (const uint32_t index : own)
      marks.host_end_ns = std::max(marks.host_end_ns, timeline.host[index].end_ns);
    // Autograd's thread is part of the step, however little it launches beside a long forward pass.
    const auto runs_backward = [&](uint32_t index) {
      return is_backward_node(timeline.name_of(index));
    };
    if (launches[i] < min_launches && std::ranges::none_of(own, runs_backward)) continue;
    mark_thread(timeline, own, marks);
    for (const uint32_t index : own) {
      const HostEvent& event = timeline.host[index];
      (event.kind == HostKind::kCall ? call_starts_ns : op_starts_ns).push_back(event.start_ns);
    }
  }
  marks.call_starts = Timestamps(std::move(call_starts_ns));
  marks.op_starts = Timestamps(std::move(op_starts_ns));
  sort_runs(marks.list, [&](const Mark& a, const Mark& b) {
    return timeline.host[a.host_event].end_ns < timeline.host[b.host_event].end_ns;
  });
  return marks;
}

}  // namespace ridgeline
