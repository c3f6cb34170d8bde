#include "frontends/trace/uneven_steps.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/lists.h"
#include "base/numbers.h"
#include "decode/timeline/lookup.h"
#include "frontends/trace/kernel_clock.h"

namespace ridgeline {
namespace {

constexpr double kTimesAsLong = 2.5;
constexpr double kMinExcessNs = 20e6;  // the profiler itself pauses for less
constexpr double kMoreLaunches = 1.1;

/// The code, or else the op, that fills a step's longest stretch with no launch.
const Origin& origin_of_stall(const Workload& workload, const Step& step) {
  const Timeline& timeline = workload.timeline;
  Span longest;
  int64_t last_ns = step.host.start_ns;
  const auto reach = [&](int64_t time_ns) {
    if (const Span gap{std::exchange(last_ns, time_ns), time_ns};
        gap.duration_ns() > longest.duration_ns())
      longest = gap;
  };
  for (const uint32_t index : step.gpu_events) reach(launch_time_ns(timeline, timeline.gpu[index]));
  reach(step.host.end_ns);

  const Origin& code = workload.origins.filling(longest);
  if (!code.file.empty()) return code;
  for (const Thread& thread : timeline.threads) {
    const uint32_t event =
        innermost_at(timeline, thread.events, std::midpoint(longest.start_ns, longest.end_ns));
    if (event == kNone || timeline.name_of(event).starts_with("ProfilerStep")) continue;
    const uint32_t op = outermost_op(timeline, event);
    return workload.origins.keep({.file = timeline.name_of(op == kNone ? event : op)});
  }
  return kUnknownOrigin;
}

/// With no Python frames, a checkpoint still shows: tensor after tensor is copied to the host.
bool copies_state_out(const Workload& workload, const Step& step) {
  constexpr std::ptrdiff_t kMinTensors = 8;
  constexpr uint64_t kMinBytes = 64 << 10;
  return std::ranges::count_if(step.gpu_events, [&](uint32_t index) {
           const GpuEvent& event = workload.timeline.gpu[index];
           const KernelTraits& traits = workload.traits(event);
           return traits.is_pageable_copy && !traits.is_upload && event.bytes >= kMinBytes;
         }) >= kMinTensors;
}

}  // namespace

UnevenSteps::UnevenSteps(const Workload& workload)
    : workload_(workload), overheads_(find_overheads(workload)) {
  if (workload.steps.source != StepSource::kProfilerStep || !workload.served.list.empty() ||
      workload.launched.empty() || workload.steps.list.size() < 2)
    return;
  const KernelClock clock(workload);
  for (const Step& step : workload.steps.list) {
    StepTime& time = times_.emplace_back();
    time.idle_ns = step.host.duration_ns() - clock.within(step.host);
    for (const uint32_t index : step.gpu_events) {
      const GpuEvent& event = workload.timeline.gpu[index];
      if (workload.traits(event).op_class < OpClass::kCommunication)
        time.kernel_ns += event.duration_ns();
    }
    for (const OverheadSpan& span : overheads_in(overheads_, step.host)) {
      if (!step.host.holds(span.start_ns)) continue;
      OverheadTime& overhead = time.overheads[span.overhead];
      overhead.host_ns += span.duration_ns();
      overhead.idle_ns += span.duration_ns() - clock.within(span);
      if (span.duration_ns() > overhead.longest.duration_ns()) overhead.longest = span;
    }
  }
  find_slow_steps();
}

void UnevenSteps::find_slow_steps() {
  const std::vector<Step>& steps = workload_.steps.list;
  if (steps.size() < 3) return;
  const auto total_ns = [&](size_t i) { return times_[i].idle_ns + times_[i].kernel_ns; };
  std::vector<size_t> order(steps.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, total_ns);
  const size_t middle = order[(order.size() - 1) / 2];
  for (size_t i = 0; i < steps.size(); ++i) {
    // The same kernels on a larger batch are no pause.
    const bool does_more = static_cast<double>(steps[i].gpu_events.size()) >
                           kMoreLaunches * static_cast<double>(steps[middle].gpu_events.size());
    const double excess_ns =
        does_more ? total_ns(i) - total_ns(middle) : times_[i].idle_ns - times_[middle].idle_ns;
    if (excess_ns > std::max(kMinExcessNs, (kTimesAsLong - 1) * total_ns(middle)))
      times_[i].excess_ns = excess_ns;
  }
}

std::vector<Step> UnevenSteps::quick_steps() const {
  std::vector<Step> quick;
  for (size_t i = 0; i < workload_.steps.list.size(); ++i) {
    if (times_.empty() || times_[i].excess_ns == 0) quick.push_back(workload_.steps.list[i]);
  }
  return quick;
}

void UnevenSteps::average_into(Program& program, const Step& usual) const {
  if (times_.empty()) return;
  const auto place = std::ranges::find(workload_.steps.list, usual.host.start_ns,
                                       [](const Step& step) { return step.host.start_ns; });
  std::set<Overhead> met;
  for (const StepTime& time : times_) {
    for (const auto& entry : time.overheads) met.insert(entry.first);
  }
  for (const Overhead overhead : met)
    average_overhead(overhead, times_[static_cast<size_t>(place - workload_.steps.list.begin())],
                     program);
  average_the_rest(program);
}

void UnevenSteps::average_overhead(Overhead overhead, const StepTime& usual,
                                   Program& program) const {
  const auto in = [overhead](const StepTime& time) {
    return time.overheads.contains(overhead) ? time.overheads.at(overhead) : OverheadTime();
  };
  const auto has_it = [&](const StepTime& time) { return in(time).host_ns > 0; };
  std::span<const StepTime> counted = times_;
  if (!any_in(counted.subspan(1), has_it)) counted = counted.subspan(1);
  const auto mean_of = [&](double OverheadTime::*member) {
    return sum_over(counted, [&](const StepTime& time) { return in(time).*member; }) /
           static_cast<double>(counted.size());
  };

  const double scale = std::min(1.0, share(mean_of(&OverheadTime::host_ns), in(usual).host_ns));
  for (Op& op : program.ops) {
    for (Action& action : op.actions) action.host_ns *= action.overhead == overhead ? scale : 1;
  }
  const double pause_ns = mean_of(&OverheadTime::idle_ns) - in(usual).idle_ns;
  if (pause_ns <= 0) return;
  const StepTime& worst = *std::ranges::max_element(
      counted, {}, [&](const StepTime& time) { return in(time).idle_ns; });
  program.pauses.push_back(
      {.kind = Pause::Kind::kSlowSteps,
       .ns = pause_ns,
       .origin = &workload_.origins.filling(in(worst).longest),
       .overhead = overhead,
       .slow_steps = static_cast<double>(std::ranges::count_if(counted, has_it)),
       .all_steps = static_cast<double>(counted.size())});
}

void UnevenSteps::average_the_rest(Program& program) const {
  Pause pause{.kind = Pause::Kind::kSlowSteps, .all_steps = static_cast<double>(times_.size())};
  size_t worst = 0;
  double worst_ns = 0;
  for (size_t i = times_.size(); i-- > 0;) {
    const double unnamed_ns = times_[i].excess_ns - sum_over(times_[i].overheads, [](auto& entry) {
                                return entry.second.idle_ns;
                              });
    if (unnamed_ns <= times_[i].excess_ns / 2 || (i == 0 && pause.slow_steps == 0)) continue;
    ++pause.slow_steps;
    pause.ns += unnamed_ns / pause.all_steps;
    if (unnamed_ns > worst_ns) std::tie(worst, worst_ns) = std::pair(i, unnamed_ns);
  }
  if (pause.slow_steps == 0) return;
  const Step& step = workload_.steps.list[worst];
  pause.origin = &origin_of_stall(workload_, step);
  // An evaluation copies its results out too, but runs more kernels than a usual step.
  const double min_kernel_ns = std::ranges::min(times_, {}, &StepTime::kernel_ns).kernel_ns;
  if (times_[worst].kernel_ns < kMoreLaunches * min_kernel_ns && copies_state_out(workload_, step))
    pause.overhead = Overhead::kSaving;
  program.pauses.push_back(pause);
}

}  // namespace ridgeline
