#include "decode/timeline/link.h"

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "base/lists.h"
#include "base/sorting.h"
#include "base/text.h"
#include "decode/timeline/call_kind.h"
#include "decode/timeline/captures.h"
#include "decode/timeline/wild_times.h"

namespace ridgeline {
namespace {

// Deeper than any real call stack. Past it events become siblings, which keeps walks up short.
constexpr size_t kDeepestNesting = 2048;

void move_origin(Timeline& timeline) {
  if (timeline.host.empty() && timeline.gpu.empty()) return;
  int64_t first_ns = INT64_MAX;
  Span whole{INT64_MAX, INT64_MIN};
  const auto cover = [&](const Span& event, bool is_frame) {
    first_ns = std::min(first_ns, event.start_ns);
    if (!is_frame)
      whole = {std::min(whole.start_ns, event.start_ns), std::max(whole.end_ns, event.end_ns)};
  };
  for (const HostEvent& event : timeline.host) cover(event, event.kind == HostKind::kFrame);
  for (const Span& event : timeline.gpu) cover(event, false);
  const auto shift = [first_ns](Span& event) {
    event.start_ns -= first_ns;
    event.end_ns -= first_ns;
  };
  if (whole.start_ns <= whole.end_ns) shift(timeline.span = whole);
  std::for_each(timeline.host.begin(), timeline.host.end(), shift);
  std::for_each(timeline.gpu.begin(), timeline.gpu.end(), shift);
  for (Allocation& allocation : timeline.allocations) allocation.time_ns -= first_ns;
  // A writer may give the base and absolute times both; then the times are already complete.
  if (__builtin_add_overflow(timeline.origin_ns, first_ns, &timeline.origin_ns)) {
    timeline.origin_ns = first_ns;
  }
}

void classify_calls(Timeline& timeline) {
  std::vector<std::optional<CallKind>> kinds(timeline.names.size());
  for (HostEvent& event : timeline.host) {
    if (event.kind != HostKind::kCall) continue;
    auto& kind = kinds[event.name];
    if (!kind) kind = classify_call(timeline.names[event.name]);
    event.call = *kind;
  }
}

/// Each kind of event is nearly always in order already, so merging the kinds beats sorting.
void order_threads(Timeline& timeline) {
  const Column<HostEvent>& host = timeline.host;
  std::vector<std::array<std::vector<uint32_t>, kHostKindCount>> lanes(timeline.threads.size());
  for (uint32_t i = 0; i < host.size(); ++i) {
    lanes[host[i].thread][static_cast<size_t>(host[i].kind)].push_back(i);
  }
  const auto before = [&](uint32_t a, uint32_t b) {
    return std::tie(host[a].start_ns, host[b].end_ns, host[a].kind, host[a].id, a) <
           std::tie(host[b].start_ns, host[a].end_ns, host[b].kind, host[b].id, b);
  };
  for (size_t t = 0; t < lanes.size(); ++t) {
    for (std::vector<uint32_t>& lane : lanes[t]) {
      if (lane.empty()) continue;
      sort_runs(lane, before);
      Thread& thread = timeline.threads[t];
      auto& order = host[lane[0]].kind == HostKind::kFrame ? thread.frames : thread.events;
      std::vector<uint32_t> merged(order.size() + lane.size());
      std::merge(order.begin(), order.end(), lane.begin(), lane.end(), merged.begin(), before);
      order = std::move(merged);
      lane = {};
    }
  }
}

void nest(Timeline& timeline, const std::vector<uint32_t>& order) {
  Column<HostEvent>& host = timeline.host;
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
        timeline.defects.add(Defect::kChildOutlastsParent);
      }
    }
    if (event.kind != HostKind::kCall && open.size() < kDeepestNesting) open.push_back(index);
  }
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

void link_launches(Timeline& timeline) {
  const Column<HostEvent>& host = timeline.host;
  IdIndex calls(host, [](const HostEvent& e) { return e.kind == HostKind::kCall; });
  std::optional<IdIndex> ops;
  for (GpuEvent& event : timeline.gpu) {
    event.launch = calls.find(event.correlation, event.end_ns);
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
  move_origin(timeline);
  sort_runs(timeline.gpu, [](const Span& a, const Span& b) { return a.start_ns < b.start_ns; });
  if (timeline.recording && timeline.recording->recorder == "cupti") timeline.is_pytorch = false;
  for (StringId id = 0; id < timeline.names.size() && !timeline.is_pytorch; ++id)
    timeline.is_pytorch = contains(timeline.names[id], "at::native");
  classify_calls(timeline);
  order_threads(timeline);
  for (const Thread& thread : timeline.threads) {
    nest(timeline, thread.events);
    nest(timeline, thread.frames);
  }
  link_launches(timeline);
  count_launches_without_kernels(timeline);
  count_kernels_spanning_others(timeline);
}

}  // namespace ridgeline
