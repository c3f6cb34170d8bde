#include "report/recorded_idle.h"

#include <array>
#include <map>
#include <numeric>
#include <tuple>

#include "base/coverage.h"
#include "base/numbers.h"
#include "decode/timeline/call_kind.h"
#include "decode/timeline/lookup.h"
#include "frontends/trace/overheads.h"
#include "machine/cost/constants.h"
#include "report/recorded_step.h"

namespace ridgeline {
namespace {

enum class GapCause : uint8_t {
  kInput,
  kSync,
  kPageableCopy,
  kAllocation,
  kHostWork,
  kLaunch,
  kQueued,
  kUnrecorded,
  kUnknown
};
constexpr std::array<std::string_view, 9> kCauseNames{
    "input",  "sync",   "pageable-copy", "allocation", "host-work",
    "launch", "queued", kUnrecordedWork, "unknown"};

constexpr int64_t kClockSkewNs = 5'000;  // between the host's stamps and the GPU's
constexpr double kLongGapNs = 200'000;   // longer than one op takes to launch
constexpr double kOwnWorkGapNs = 2'000'000;
constexpr int64_t kPauseNs = 20'000'000;  // no dispatch takes so long to reach its launch
constexpr size_t kRowsWithSource = 200;

/// A host event that keeps its thread from launching.
struct HostStall {
  Span span;
  uint32_t event;
  GapCause cause;
  bool drains_gpu;
};

std::vector<HostStall> find_stalls(const Workload& workload) {
  const Timeline& timeline = workload.timeline;
  std::vector<bool> launches(timeline.threads.size());
  std::vector<HostStall> stalls;
  std::vector<bool> uploads(timeline.host.size());
  for (const GpuEvent& event : timeline.gpu) {
    if (event.launch == kNone) continue;
    const HostEvent& call = timeline.host[event.launch];
    launches[call.thread] = true;
    const KernelTraits& traits = workload.traits(event);
    if (!traits.is_pageable_copy) continue;
    stalls.push_back(
        {call, event.launch, traits.is_upload ? GapCause::kPageableCopy : GapCause::kSync, true});
    if (traits.is_upload && event.op != kNone) uploads[event.op] = true;
  }
  for (uint32_t i = 0; i < timeline.host.size(); ++i) {
    const HostEvent& event = timeline.host[i];
    if (!launches[event.thread]) continue;
    if (is_sync(event.call)) {
      const bool ends_upload = event.parent != kNone && uploads[event.parent];
      stalls.push_back({event, i, ends_upload ? GapCause::kPageableCopy : GapCause::kSync, true});
    } else if (event.call == CallKind::kAllocate || event.call == CallKind::kFree) {
      stalls.push_back({event, i, GapCause::kAllocation, event.call == CallKind::kFree});
    } else if (is_data_loader(timeline, event)) {
      stalls.push_back({event, i, GapCause::kInput, false});
    }
  }
  std::stable_sort(stalls.begin(), stalls.end(), [](const HostStall& a, const HostStall& b) {
    return a.span.end_ns < b.span.end_ns;
  });
  return stalls;
}

class IdleLedger {
 public:
  explicit IdleLedger(const Workload& workload)
      : timeline_(workload.timeline),
        origins_(workload.timeline),
        stalls_(find_stalls(workload)),
        overheads_(find_overheads(workload)) {}

  /// Gaps must come in order. `launch` is that of the event after the gap or, if `is_last`, before.
  void charge_gap(Span gap, uint32_t launch, bool is_last) {
    if (launch == kNone) return charge(GapCause::kUnknown, kNone, gap.duration_ns());
    const bool was_queued = !is_last && timeline_.host[launch].start_ns <= gap.start_ns;
    while (passed_ < stalls_.size() && stalls_[passed_].span.end_ns < gap.start_ns - kClockSkewNs) {
      ++passed_;
    }
    double left_ns = gap.duration_ns();
    const HostStall* drain = nullptr;
    for (size_t i = passed_; i < stalls_.size() && stalls_[i].span.start_ns < gap.end_ns; ++i) {
      const HostStall& stall = stalls_[i];
      if (stall.drains_gpu && stall.span.end_ns <= gap.end_ns && drain == nullptr) drain = &stall;
      if (stall.cause == GapCause::kSync || (was_queued && stall.event != launch)) continue;
      const Span overlap{std::max(gap.start_ns, stall.span.start_ns),
                         std::min(gap.end_ns, stall.span.end_ns)};
      const double charged_ns = std::clamp(overlap.duration_ns(), 0.0, left_ns);
      charge(stall.cause, stall.event, charged_ns);
      left_ns -= charged_ns;
    }
    if (was_queued && timeline_.host[launch].end_ns <= gap.start_ns &&
        timeline_.host[launch].call == CallKind::kGraphLaunch && left_ns > kMaxGraphGapNs)
      return charge(GapCause::kUnrecorded, kNone, left_ns);
    if (was_queued) return charge(GapCause::kQueued, kNone, left_ns);
    if (charge_own_work(gap, left_ns)) return;
    if (const OverheadSpan* overhead =
            overhead_at(overheads_, std::midpoint(gap.start_ns, gap.end_ns)))
      return charge(
          is_of_allocator(overhead->overhead) ? GapCause::kAllocation : GapCause::kHostWork,
          overhead->event, left_ns);
    // To refill the queue takes the host moments, so a sync cannot explain a long gap.
    const bool is_pause = !is_last && timeline_.host[launch].start_ns - gap.start_ns >= kPauseNs;
    if ((drain != nullptr || is_pause) && left_ns >= kOwnWorkGapNs)
      return charge(GapCause::kHostWork, busy_with(launch, gap), left_ns);
    if (drain != nullptr) return charge(drain->cause, drain->event, left_ns);
    charge(GapCause::kLaunch, busy_with(launch, gap), left_ns);
  }

  std::vector<IdleCause> rows(double steps) const {
    std::vector<std::pair<Key, Entry>> sorted(entries_.begin(), entries_.end());
    std::stable_sort(sorted.begin(), sorted.end(),
                     [](auto& a, auto& b) { return a.second.total_ns > b.second.total_ns; });
    std::vector<IdleCause> rows;
    for (const auto& [key, entry] : sorted) {
      const StringId source = rows.size() < kRowsWithSource ? source_of(entry.longest_event) : 0;
      rows.push_back({std::string(kCauseNames[static_cast<size_t>(std::get<0>(key))]),
                      std::string(timeline_.names[std::get<1>(key)]),
                      std::string(timeline_.names[source]), entry.gaps / steps,
                      entry.total_ns / steps / kNsPerMs});
    }
    for (const auto& [key, entry] : own_work_)
      rows.push_back({"host-work", key.first, key.second, entry.gaps / steps,
                      entry.total_ns / steps / kNsPerMs});
    std::ranges::stable_sort(rows, std::greater(), &IdleCause::step_ms);
    return rows;
  }

 private:
  using Key = std::tuple<GapCause, StringId, StringId>;  // the op and its source
  struct Entry {
    double total_ns = 0;
    double gaps = 0;
    double longest_ns = 0;
    uint32_t longest_event = kNone;
  };

  /// A long gap is named after the code that fills it, rather than the ops on either side.
  bool charge_own_work(Span gap, double time_ns) {
    if (time_ns < kOwnWorkGapNs) return false;
    const Origin& filler = origins_.filling(gap);
    if (filler.file.empty() || filler.module != nullptr) return false;
    Entry& entry = own_work_[{std::string(filler.function), filler.describe()}];
    entry.total_ns += time_ns;
    ++entry.gaps;
    return true;
  }

  /// In a long gap, what the thread did midway matters more than the op that it launched next.
  uint32_t busy_with(uint32_t launch, Span gap) const {
    if (gap.duration_ns() < kLongGapNs) return launch;
    const int64_t midway_ns = gap.start_ns + (gap.end_ns - gap.start_ns) / 2;
    const Thread& thread = timeline_.threads[timeline_.host[launch].thread];
    const uint32_t event = innermost_at(timeline_, thread.events, midway_ns);
    if (event != kNone && outermost_op(timeline_, event) != kNone) return event;
    const uint32_t frame = innermost_at(timeline_, thread.frames, midway_ns);
    return frame != kNone && !is_library_frame(timeline_.name_of(frame)) ? frame : launch;
  }

  StringId source_of(uint32_t index) const {
    const uint32_t frame = index == kNone ? kNone : user_frame_of(timeline_, index);
    return frame == kNone ? 0 : timeline_.host[frame].name;
  }

  void charge(GapCause cause, uint32_t event, double time_ns) {
    if (time_ns <= 0) return;
    const uint32_t op =
        event == kNone || cause == GapCause::kInput ? kNone : outermost_op(timeline_, event);
    const uint32_t culprit = op != kNone ? op : event;
    // Launch gaps are too many to look up one by one; a row's longest speaks for it.
    const StringId source = cause == GapCause::kLaunch ? 0 : source_of(event);
    Entry& entry = entries_[{cause, culprit == kNone ? 0 : timeline_.host[culprit].name, source}];
    entry.total_ns += time_ns;
    ++entry.gaps;
    if (time_ns > entry.longest_ns) entry = {entry.total_ns, entry.gaps, time_ns, event};
  }

  const Timeline& timeline_;
  Origins origins_;  // its own, so that it can run beside the rest of the analysis
  std::map<std::pair<std::string, std::string>, Entry> own_work_;  // by function and place
  std::vector<HostStall> stalls_;                                  // by end time
  std::vector<OverheadSpan> overheads_;
  size_t passed_ = 0;
  std::map<Key, Entry> entries_;
};

}  // namespace

std::vector<IdleCause> explain_idle_time(const Workload& workload) {
  if (workload.timeline.gpu.empty()) return {};
  const Span window = step_window(workload);
  IdleLedger ledger(workload);
  Coverage busy(window.start_ns);
  const GpuEvent* last = nullptr;
  for (const GpuEvent& event : workload.timeline.gpu) {
    if (!workload.is_on_device(event) || event.start_ns >= window.end_ns) continue;
    if (event.start_ns > busy.end_ns()) {
      ledger.charge_gap({busy.end_ns(), event.start_ns}, event.launch, false);
    }
    busy.add(event);
    last = &event;
  }
  if (last != nullptr && busy.end_ns() < window.end_ns) {
    ledger.charge_gap({busy.end_ns(), window.end_ns}, last->launch, true);
  }
  return ledger.rows(static_cast<double>(workload.steps.list.size()));
}

}  // namespace ridgeline
