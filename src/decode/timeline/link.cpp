#include "decode/timeline/link.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <tuple>
#include <utility>

#include "base/lists.h"
#include "base/parallel.h"
#include "base/sorting.h"
#include "base/text.h"
#include "decode/timeline/call_kind.h"
#include "decode/timeline/captures.h"
#include "decode/timeline/wild_times.h"

namespace ridgeline {
namespace {

// Deeper than any real call stack. Past it events become siblings, which keeps walks up short.
constexpr size_t kDeepestNesting = 2048;

void shift(Span& span, int64_t origin_ns) {
  span = {span.start_ns - origin_ns, span.end_ns - origin_ns};
}

/// Makes the first event's start the origin, and gives it. The host's events are yet to be moved.
int64_t move_origin(Timeline& timeline) {
  if (timeline.host.empty() && timeline.gpu.empty()) return 0;
  int64_t first_ns = INT64_MAX;
  Span whole{INT64_MAX, INT64_MIN};
  const auto cover = [&](const Span& event, bool is_frame) {
    first_ns = std::min(first_ns, event.start_ns);
    if (!is_frame)
      whole = {std::min(whole.start_ns, event.start_ns), std::max(whole.end_ns, event.end_ns)};
  };
  for (const HostEvent& event : timeline.host) cover(event, event.kind == HostKind::kFrame);
  for (const Span& event : timeline.gpu) cover(event, false);
  if (whole.start_ns <= whole.end_ns) shift(timeline.span = whole, first_ns);
  for (Span& event : timeline.gpu) shift(event, first_ns);
  for (Allocation& allocation : timeline.allocations) allocation.time_ns -= first_ns;
  // A writer may give the base and absolute times both; then the times are already complete.
  if (__builtin_add_overflow(timeline.origin_ns, first_ns, &timeline.origin_ns)) {
    timeline.origin_ns = first_ns;
  }
  return first_ns;
}

/// One thread's events of each kind, in file order.
using Lanes = std::array<std::vector<uint32_t>, kHostKindCount>;

/// Moves the host's events to the new origin, classifies the calls, and sorts all into lanes. It is
/// one pass because the events do not fit in the cache.
std::vector<Lanes> prepare_host_events(Timeline& timeline, int64_t origin_ns) {
  std::vector<std::optional<CallKind>> kinds(timeline.names.size());
  std::vector<Lanes> lanes(timeline.threads.size());
  for (uint32_t i = 0; i < timeline.host.size(); ++i) {
    HostEvent& event = timeline.host[i];
    shift(event, origin_ns);
    lanes[event.thread][static_cast<size_t>(event.kind)].push_back(i);
    if (event.kind != HostKind::kCall) continue;
    std::optional<CallKind>& kind = kinds[event.name];
    if (!kind) kind = classify_call(timeline.names[event.name]);
    event.call = *kind;
  }
  return lanes;
}

/// Each kind of event is nearly always in order already, so merging the kinds beats sorting.
void order_events(const Column<HostEvent>& host, Lanes lanes, Thread& thread) {
  const auto before = [&](uint32_t a, uint32_t b) {
    return std::tie(host[a].start_ns, host[b].end_ns, host[a].kind, host[a].id, a) <
           std::tie(host[b].start_ns, host[a].end_ns, host[b].kind, host[b].id, b);
  };
  for (std::vector<uint32_t>& lane : lanes) {
    if (lane.empty()) continue;
    sort_runs(lane, before);
    auto& order = host[lane[0]].kind == HostKind::kFrame ? thread.frames : thread.events;
    std::vector<uint32_t> merged(order.size() + lane.size());
    std::merge(order.begin(), order.end(), lane.begin(), lane.end(), merged.begin(), before);
    order = std::move(merged);
    lane = {};
  }
}

/// Gives how many ops had to be cut short to fit in their parents.
uint64_t nest(Column<HostEvent>& host, const std::vector<uint32_t>& order) {
  uint64_t cut_short = 0;
  std::vector<uint32_t> open;
  for (const uint32_t index : order) {
    HostEvent& event = host[index];
    // An annotation may begin inside one op and end in another: it is then nobody's child.
    const int64_t must_hold_ns =
        event.kind == HostKind::kAnnotation ? event.end_ns : event.start_ns + 1;
    while (!open.empty() && host[open.back()].end_ns < must_hold_ns) open.pop_back();
    if (!open.empty()) {
      event.parent = open.back();
      const HostEvent& parent = host[event.parent];
      if (event.end_ns > parent.end_ns && event.kind == HostKind::kOp) {
        event.end_ns = parent.end_ns;
        ++cut_short;
      }
    }
    if (event.kind != HostKind::kCall && open.size() < kDeepestNesting) open.push_back(index);
  }
  return cut_short;
}

/// Finds host events by id. Ids repeat in traces joined from several recordings, so the answer is
/// the last one to start before the GPU event ends.
class IdIndex {
 public:
  template <typename Wanted>
  IdIndex(const Column<HostEvent>& host, Wanted wanted) {
    entries_.reserve(host.size());
    for (uint32_t i = 0; i < host.size(); ++i) {
      if (host[i].id != kNone && wanted(host[i])) {
        entries_.push_back({host[i].id, i, host[i].start_ns});
      }
    }
    sort_runs(entries_, before);
  }

  uint32_t find(uint32_t id, int64_t time_ns) {
    // Kernels mostly run in the order of their launches, so the answer lies soon after the last.
    constexpr std::ptrdiff_t kNear = 16;
    const Entry wanted{id, 0, time_ns};
    const auto from = entries_.begin() + last_;
    const bool is_near =
        entries_.end() - from > kNear && !before(wanted, from[0]) && before(wanted, from[kNear]);
    const auto after = is_near ? std::upper_bound(from, from + kNear, wanted, before)
                               : std::upper_bound(entries_.begin(), entries_.end(), wanted, before);
    last_ = std::max<std::ptrdiff_t>(after - entries_.begin() - 1, 0);
    if (after != entries_.begin() && (after - 1)->id == id) return (after - 1)->index;
    // The GPU's clock can run a little behind the host's.
    return after != entries_.end() && after->id == id ? after->index : kNone;
  }

 private:
  struct Entry {
    uint32_t id;
    uint32_t index;
    int64_t start_ns;
  };
  static bool before(const Entry& a, const Entry& b) {
    return std::tie(a.id, a.start_ns) < std::tie(b.id, b.start_ns);
  }
  std::vector<Entry> entries_;
  std::ptrdiff_t last_ = 0;
};

/// It reads nothing that `nest` writes, so the two can run side by side.
void find_launches(Timeline& timeline) {
  sort_runs(timeline.gpu, [](const Span& a, const Span& b) { return a.start_ns < b.start_ns; });
  IdIndex calls(timeline.host, [](const HostEvent& e) { return e.kind == HostKind::kCall; });
  for (GpuEvent& event : timeline.gpu) event.launch = calls.find(event.correlation, event.end_ns);
}

void find_launching_ops(Timeline& timeline) {
  const Column<HostEvent>& host = timeline.host;
  std::optional<IdIndex> ops;
  for (GpuEvent& event : timeline.gpu) {
    if (event.launch == kNone) {
      timeline.defects.add(Defect::kKernelWithoutLaunch);
      continue;
    }
    HostEvent& call = timeline.host[event.launch];
    if (call.call == CallKind::kOther) call.call = CallKind::kLaunch;  // named INVALID, say
    event.op = call.parent;
    while (event.op != kNone && host[event.op].kind != HostKind::kOp) {
      event.op = host[event.op].parent;
    }
    // Some versions give calls and ops different ids for one thread.
    if (call.parent == kNone && event.external_id != kNone && call.call != CallKind::kGraphLaunch) {
      if (!ops) ops.emplace(host, [](const HostEvent& e) { return e.kind == HostKind::kOp; });
      const uint32_t op = ops->find(event.external_id, call.start_ns);
      if (op != kNone && host[op].holds(call.start_ns)) event.op = op;
    }
  }
}

/// Any thread may launch into a capture, as autograd's does.
std::vector<Span> capturing_spans(const Timeline& timeline) {
  std::vector<int> edge_of_name(timeline.names.size());
  for (StringId id = 0; id < timeline.names.size(); ++id)
    edge_of_name[id] = begins_capture(timeline.names[id]) ? 1
                       : ends_capture(timeline.names[id]) ? -1
                                                          : 0;
  std::vector<Span> spans;
  if (!any_in(edge_of_name, [](int edge) { return edge > 0; })) return spans;
  for (const Thread& thread : timeline.threads) {
    std::optional<int64_t> begin_ns;
    for (const uint32_t index : thread.events) {
      const HostEvent& event = timeline.host[index];
      if (edge_of_name[event.name] > 0) begin_ns = event.start_ns;
      if (edge_of_name[event.name] < 0 && begin_ns)
        spans.push_back({*std::exchange(begin_ns, std::nullopt), event.end_ns});
    }
  }
  std::sort(spans.begin(), spans.end(),
            [](const Span& a, const Span& b) { return a.start_ns < b.start_ns; });
  return spans;
}

void count_launches_without_kernels(Timeline& timeline) {
  const std::vector<Span> captures = capturing_spans(timeline);
  const auto is_captured = [&](const HostEvent& launch) {
    const auto next = std::partition_point(captures.begin(), captures.end(), [&](const Span& span) {
      return span.start_ns <= launch.start_ns;
    });
    return next != captures.begin() && std::prev(next)->holds(launch.start_ns);
  };
  std::vector<bool> has_kernel(timeline.host.size());
  for (const GpuEvent& event : timeline.gpu) {
    if (event.launch != kNone) has_kernel[event.launch] = true;
  }
  for (const Thread& thread : timeline.threads) {
    const HostEvent* previous = nullptr;
    for (size_t i = 0; i < thread.events.size(); ++i) {
      const HostEvent& event = timeline.host[thread.events[i]];
      if (event.call != CallKind::kLaunch && event.call != CallKind::kGraphLaunch) continue;
      // A runtime launch and the driver launch inside it are one launch.
      const bool is_inner = previous != nullptr && previous->holds(event.start_ns);
      if (is_inner) continue;
      previous = &event;
      bool found = has_kernel[thread.events[i]];
      for (size_t j = i + 1; !found && j < thread.events.size(); ++j) {
        if (!event.holds(timeline.host[thread.events[j]].start_ns)) break;
        found = has_kernel[thread.events[j]];
      }
      if (!found && !is_captured(event)) timeline.defects.add(Defect::kLaunchWithoutKernel);
    }
  }
}

/// A kernel may overlap the start of the next (programmatic dependent launch), but one that
/// outlasts the next two has a wrong duration.
void count_kernels_spanning_others(Timeline& timeline) {
  struct Longest {
    int64_t end_ns = INT64_MIN;
    uint32_t launch = kNone;
    int outlasted = 0;
  };
  std::vector<Longest> longest(timeline.streams.size());
  for (const GpuEvent& event : timeline.gpu) {
    Longest& open = longest[event.stream];
    if (event.end_ns >= open.end_ns) {
      open = {event.end_ns, event.launch, 0};
      continue;
    }
    const bool graph_branches = event.launch != kNone && event.launch == open.launch &&
                                timeline.host[event.launch].call == CallKind::kGraphLaunch &&
                                open.end_ns - event.end_ns < 1'000'000;
    if (!graph_branches && ++open.outlasted == 2) timeline.defects.add(Defect::kKernelSpansOthers);
  }
}

}  // namespace

void link(Timeline& timeline) {
  const size_t host_events = timeline.host.size();
  set_aside_captures(timeline);
  set_aside_wild_times(timeline);
  if (timeline.host.size() != host_events) timeline.program.reset();  // it refers to them by place
  if (timeline.recording && timeline.recording->recorder == "cupti") timeline.is_pytorch = false;
  for (StringId id = 0; id < timeline.names.size() && !timeline.is_pytorch; ++id)
    timeline.is_pytorch = contains(timeline.names[id], "at::native");
  std::vector<Lanes> lanes = prepare_host_events(timeline, move_origin(timeline));
  std::atomic<uint64_t> cut_short = 0;
  const auto link_thread = [&](size_t number) {
    Thread& thread = timeline.threads[number];
    order_events(timeline.host, std::move(lanes[number]), thread);
    cut_short += nest(timeline.host, thread.events) + nest(timeline.host, thread.frames);
  };
  parallel_for(lanes.size() + 1,
               [&](size_t task) { task == 0 ? find_launches(timeline) : link_thread(task - 1); });
  if (cut_short > 0) timeline.defects.add(Defect::kChildOutlastsParent, {}, cut_short);
  find_launching_ops(timeline);
  count_launches_without_kernels(timeline);
  count_kernels_spanning_others(timeline);
}

}  // namespace ridgeline
