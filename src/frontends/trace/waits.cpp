#include "frontends/trace/waits.h"

#include "base/lists.h"
#include "base/numbers.h"
#include "base/sorting.h"
#include "decode/timeline/call_kind.h"
#include "decode/timeline/lookup.h"
#include "machine/cost/constants.h"

namespace ridgeline {
namespace {

constexpr int64_t kClockSkewNs = 20'000;
constexpr int64_t kPromptlyNs = 300'000;  // a kernel that starts within this of an end followed it
constexpr int64_t kLateNs = 15'000;       // more than a launch or a kernel gap takes
constexpr double kMaxGapNs = 300'000;
constexpr size_t kMaxStreamsSearched = 256;
// For a window that shows none of its own.
constexpr Latencies kUsualLatencies{2000, 1200, 300, 3000};

double mean(const std::vector<double>& values, double otherwise) {
  if (values.empty()) return otherwise;
  return sum_over(values, [](double value) { return value; }) / static_cast<double>(values.size());
}

}  // namespace

Waits::Waits(const Workload& workload, Span window, std::span<const uint32_t> events)
    : workload_(workload),
      timeline_(workload.timeline),
      window_start_ns_(window.start_ns),
      by_stream_(timeline_.streams.size()) {
  collect(window, events);
  if (by_stream_.size() <= kMaxStreamsSearched) infer_stream_waits(events);
  add_recorded_waits(events);
  measure_latencies(events);
}

void Waits::collect(Span window, std::span<const uint32_t> events) {
  std::vector<uint32_t> own(events.begin(), events.end());
  sort_runs(own);
  // Work that was launched earlier, and was still to run when the window opened.
  const GpuEvent* first =
      std::partition_point(timeline_.gpu.begin(), timeline_.gpu.end(),
                           [&](const Span& e) { return e.start_ns < window.start_ns; });
  constexpr std::ptrdiff_t kLookBack = 16;
  const auto first_looked_at =
      static_cast<uint32_t>(std::max<std::ptrdiff_t>(0, first - timeline_.gpu.begin() - kLookBack));
  for (uint32_t index = first_looked_at; !own.empty() && index < own.back(); ++index) {
    const GpuEvent& event = timeline_.gpu[index];
    if (workload_.is_on_device(event) && launch_ns(index) < window.start_ns &&
        !std::binary_search(own.begin(), own.end(), index))
      by_stream_[event.stream].push_back(index);
  }
  for (const auto& stream : by_stream_) before_window_.push_back(stream.size());
  for (const uint32_t event : own) by_stream_[timeline_.gpu[event].stream].push_back(event);
  if (!own.empty()) {
    first_event_ = std::min(first_looked_at, own.front());
    before_on_stream_.assign(own.back() + 1 - first_event_, kNone);
  }
  for (std::vector<uint32_t>& stream : by_stream_) {
    sort_runs(stream);
    for (size_t i = 1; i < stream.size(); ++i)
      before_on_stream_[stream[i] - first_event_] = stream[i - 1];
  }

  for (const Thread& thread : timeline_.threads) {
    for (const uint32_t call : events_in(timeline_, thread, window)) {
      const CallKind kind = timeline_.host[call].call;
      if (kind == CallKind::kStreamWait) wait_calls_.push_back(call);
      if (kind == CallKind::kEventRecord) record_calls_.push_back(call);
      if (is_sync(kind)) sync_calls_.push_back(call);
    }
  }
  for (std::vector<uint32_t>* calls : {&wait_calls_, &record_calls_}) {
    std::stable_sort(calls->begin(), calls->end(), [&](uint32_t a, uint32_t b) {
      return timeline_.host[a].start_ns < timeline_.host[b].start_ns;
    });
  }
}

int64_t Waits::launch_ns(uint32_t event) const {
  const uint32_t launch = timeline_.gpu[event].launch;
  return launch == kNone ? INT64_MIN : timeline_.host[launch].start_ns;
}

uint32_t Waits::before_on_stream(uint32_t event) const {
  return before_on_stream_[event - first_event_];
}

int64_t Waits::free_ns(uint32_t event) const {
  int64_t end_ns = 0;
  // A few back, since a graph's branches overlap on what the trace calls one stream.
  uint32_t before = event;
  for (int i = 0; i < 4 && (before = before_on_stream(before)) != kNone; ++i) {
    end_ns = std::max(end_ns, timeline_.gpu[before].end_ns);
  }
  for (const uint32_t producer : producers_of(event))
    end_ns = std::max(end_ns, timeline_.gpu[producer].end_ns);
  return end_ns;
}

bool Waits::follows_in_graph(uint32_t event) const {
  const uint32_t before = before_on_stream(event);
  return before != kNone && workload_.is_in_graph(timeline_.gpu[event]) &&
         timeline_.gpu[before].launch == timeline_.gpu[event].launch;
}

double Waits::stall_ns(uint32_t index) const {
  const GpuEvent& event = timeline_.gpu[index];
  const int64_t launched_ns = event.launch == kNone ? 0 : timeline_.host[event.launch].end_ns;
  const double waited_ns =
      Span{std::max({free_ns(index), launched_ns, window_start_ns_}), event.start_ns}.duration_ns();
  return waited_ns > (follows_in_graph(index) ? kMaxGraphGapNs : kMaxGapNs) ? waited_ns : 0;
}

std::optional<double> Waits::mean_gap_ns(StringId kernel) const {
  const auto found = gap_by_name_ns_.find(kernel);
  return found == gap_by_name_ns_.end() ? std::nullopt : std::optional(found->second);
}

bool Waits::hides_work(uint32_t index) const {
  const GpuEvent& event = timeline_.gpu[index];
  const bool was_queued =
      event.launch != kNone && timeline_.host[event.launch].end_ns < free_ns(index);
  return follows_in_graph(index) || (workload_.is_in_graph(event) && was_queued);
}

uint32_t Waits::last_done(size_t stream, int64_t launched_before_ns, int64_t ended_by_ns) const {
  const std::vector<uint32_t>& events = by_stream_[stream];
  const auto after = std::partition_point(events.begin(), events.end(), [&](uint32_t event) {
    return launch_ns(event) <= launched_before_ns && timeline_.gpu[event].end_ns <= ended_by_ns;
  });
  return after == events.begin() ? kNone : *(after - 1);
}

uint32_t Waits::last_launched(size_t stream, int64_t before_ns) const {
  return last_done(stream, before_ns, INT64_MAX);
}

void Waits::infer_stream_waits(std::span<const uint32_t> events) {
  size_t next_wait = 0;
  for (const uint32_t index : events) {
    const GpuEvent& event = timeline_.gpu[index];
    // One with no launch was queued long before.
    const HostEvent launch =
        event.launch == kNone ? HostEvent{{INT64_MIN, 0}} : timeline_.host[event.launch];
    std::optional<int64_t> wait_ns;
    for (; next_wait < wait_calls_.size(); ++next_wait) {
      const HostEvent& call = timeline_.host[wait_calls_[next_wait]];
      if (call.start_ns > launch.start_ns) break;
      if (call.thread == launch.thread) wait_ns = call.start_ns;
    }
    const uint32_t before = before_on_stream(index);
    const int64_t ready_ns =
        std::max(launch.end_ns, before == kNone ? 0 : timeline_.gpu[before].end_ns);
    const bool is_late = event.start_ns > ready_ns + kLateNs || workload_.is_in_graph(event);
    if (!wait_ns && !is_late) continue;

    for (size_t stream = 0; stream < by_stream_.size(); ++stream) {
      if (stream == event.stream) continue;
      const uint32_t done = last_done(stream, launch.start_ns, event.start_ns + 1000);
      if (done == kNone) continue;
      const int64_t end_ns = timeline_.gpu[done].end_ns;
      const bool followed = is_late && end_ns > ready_ns && event.start_ns - end_ns < kPromptlyNs;
      const uint32_t pending = wait_ns ? last_launched(stream, *wait_ns) : kNone;
      if (followed) {
        producers_[index].push_back(done);
      } else if (pending != kNone && pending <= done) {
        producers_[index].push_back(pending);
      }
    }
  }
}

/// Where the trace does say which event a stream waited for, that is the truth.
void Waits::add_recorded_waits(std::span<const uint32_t> events) {
  if (timeline_.waits.empty() || events.empty()) return;
  std::unordered_map<uint32_t, int64_t> call_ns;
  for (const std::vector<uint32_t>* calls : {&wait_calls_, &record_calls_}) {
    for (const uint32_t call : *calls)
      call_ns[timeline_.host[call].id] = timeline_.host[call].start_ns;
  }
  std::unordered_map<int64_t, size_t> streams;
  for (size_t i = 0; i < timeline_.streams.size(); ++i) {
    if (timeline_.streams[i].device == workload_.device) streams[timeline_.streams[i].id] = i;
  }
  for (const RecordedWait& wait : timeline_.waits) {
    if (!call_ns.contains(wait.wait_correlation) || !call_ns.contains(wait.record_correlation) ||
        !streams.contains(wait.waiting_stream) || !streams.contains(wait.recording_stream)) {
      continue;
    }
    const std::vector<uint32_t>& waiting = by_stream_[streams[wait.waiting_stream]];
    const auto consumer = std::partition_point(waiting.begin(), waiting.end(), [&](uint32_t event) {
      return launch_ns(event) < call_ns[wait.wait_correlation];
    });
    const uint32_t producer =
        last_launched(streams[wait.recording_stream], call_ns[wait.record_correlation]);
    if (consumer != waiting.end() && producer != kNone) producers_[*consumer].push_back(producer);
  }
}

void Waits::measure_latencies(std::span<const uint32_t> events) {
  std::vector<double> launches_ns;
  std::vector<double> kernel_gaps_ns;
  std::unordered_map<StringId, std::vector<double>> gaps_by_name_ns;
  std::vector<double> graph_gaps_ns;
  for (const uint32_t index : events) {
    const GpuEvent& event = timeline_.gpu[index];
    // The few kernels of a side stream also wait for SMs.
    const bool is_side_stream = by_stream_[event.stream].size() < events.size() / 10;
    if (is_side_stream || stall_ns(index) > 0) continue;
    const int64_t ready_ns = free_ns(index);
    const HostEvent* launch = event.launch == kNone ? nullptr : &timeline_.host[event.launch];
    if (follows_in_graph(index)) {
      graph_gaps_ns.push_back(std::max(0.0, Span{ready_ns, event.start_ns}.duration_ns()));
    } else if (ready_ns > 0 && (launch == nullptr || launch->end_ns + kLateNs < ready_ns)) {
      kernel_gaps_ns.push_back(std::max(0.0, Span{ready_ns, event.start_ns}.duration_ns()));
      gaps_by_name_ns[event.name].push_back(kernel_gaps_ns.back());
    } else if (launch != nullptr && launch->start_ns >= ready_ns &&
               launch->call == CallKind::kLaunch) {
      launches_ns.push_back(Span{launch->end_ns, event.start_ns}.duration_ns());
    }
  }
  std::vector<double> wakes_ns;
  for (const uint32_t call : sync_calls_) {
    const HostEvent& sync = timeline_.host[call];
    const uint32_t event = awaited_by(sync);
    if (event != kNone && timeline_.gpu[event].end_ns > sync.start_ns) {
      wakes_ns.push_back(Span{timeline_.gpu[event].end_ns, sync.end_ns}.duration_ns());
    }
  }
  latencies_ = {median(launches_ns, kUsualLatencies.launch_ns),
                mean(kernel_gaps_ns, kUsualLatencies.kernel_gap_ns),

                mean(graph_gaps_ns, kUsualLatencies.graph_gap_ns),
                median(wakes_ns, kUsualLatencies.wake_ns)};
  for (const auto& [name, gaps_ns] : gaps_by_name_ns) gap_by_name_ns_[name] = mean(gaps_ns, 0);
  usual_kernel_gap_ns_ =
      kernel_gaps_ns.size() < 10 ? kUsualLatencies.kernel_gap_ns : median(kernel_gaps_ns);
}

std::span<const uint32_t> Waits::producers_of(uint32_t event) const {
  const auto found = producers_.find(event);
  return found == producers_.end() ? std::span<const uint32_t>() : found->second;
}

uint32_t Waits::awaited_by(const HostEvent& sync) const {
  int64_t launched_before_ns = sync.start_ns;
  if (sync.call == CallKind::kEventSync) {
    const auto after = std::partition_point(
        record_calls_.begin(), record_calls_.end(),
        [&](uint32_t call) { return timeline_.host[call].start_ns < sync.start_ns; });
    if (after != record_calls_.begin()) launched_before_ns = timeline_.host[*(after - 1)].start_ns;
  }
  uint32_t latest = kNone;
  for (size_t stream = 0; stream < std::min(by_stream_.size(), kMaxStreamsSearched); ++stream) {
    const uint32_t done = last_done(stream, launched_before_ns, sync.end_ns + kClockSkewNs);
    // A stream that still had work was not the one that was drained.
    const bool drained =
        sync.call == CallKind::kEventSync || done == last_launched(stream, sync.start_ns);
    if (done == kNone || !drained) continue;
    if (latest == kNone || timeline_.gpu[done].end_ns > timeline_.gpu[latest].end_ns) latest = done;
  }
  return latest;
}

double Waits::own_time_ns(uint32_t event) const {
  const Span& span = timeline_.gpu[event];
  return std::max(0.0, Span{std::max(span.start_ns, free_ns(event)), span.end_ns}.duration_ns());
}

uint32_t Waits::counterpart_of(uint32_t event) const {
  const uint16_t stream = timeline_.gpu[event].stream;
  const std::vector<uint32_t>& events = by_stream_[stream];
  const auto place =
      static_cast<size_t>(std::lower_bound(events.begin(), events.end(), event) - events.begin());
  if (place >= before_window_[stream]) return event;
  const size_t from_end = before_window_[stream] - place;
  return from_end <= events.size() - before_window_[stream] ? events[events.size() - from_end]
                                                            : kNone;
}

}  // namespace ridgeline
