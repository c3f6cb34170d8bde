#include "frontends/trace/recorded_memory.h"

#include <unordered_map>

#include "base/numbers.h"
#include "base/sorting.h"
#include "base/text.h"
#include "decode/timeline/lookup.h"

namespace ridgeline {
namespace {

using Use = double MemoryUse::*;

/// The events of the allocator that held the most: a GPU's if there is one.
std::vector<const Allocation*> fullest_allocator(const Timeline& timeline) {
  const auto fullness = [](const Allocation& event) {
    return std::pair(event.device >= 0, event.allocated_bytes);
  };
  const Allocation& fullest =
      *std::max_element(timeline.allocations.begin(), timeline.allocations.end(),
                        [&](auto& a, auto& b) { return fullness(a) < fullness(b); });
  std::vector<const Allocation*> events;
  if (fullest.device < 0 && !timeline.gpu.empty()) return events;
  events.reserve(timeline.allocations.size());
  for (const Allocation& event : timeline.allocations) {
    if (event.device == fullest.device) events.push_back(&event);
  }
  sort_runs(events, [](auto* a, auto* b) { return a->time_ns < b->time_ns; });
  return events;
}

class Ledger {
 public:
  Ledger(const Workload& workload, std::vector<const Allocation*> events)
      : workload_(workload),
        timeline_(workload.timeline),
        events_(std::move(events)),
        partner_(events_.size(), kNone) {
    std::unordered_map<uint64_t, uint32_t> live;
    for (uint32_t i = 0; i < events_.size(); ++i) {
      if (events_[i]->bytes > 0) {
        live[events_[i]->address] = i;
      } else if (const auto made = live.extract(events_[i]->address)) {
        partner_[i] = made.mapped();
        partner_[made.mapped()] = i;
      }
    }
  }

  Footprint footprint(const MemoryUse& estimate) const {
    const auto peak = static_cast<uint32_t>(
        std::max_element(events_.begin(), events_.end(),
                         [](auto* a, auto* b) { return a->allocated_bytes < b->allocated_bytes; }) -
        events_.begin());
    Span window = whole_span(timeline_);
    for (const Step& step : workload_.steps.list) {
      if (step.host.holds(events_[peak]->time_ns)) window = step.host;
    }
    Footprint result{.is_recorded = true};
    std::vector<MemoryUse> curve;
    std::vector<LargeTensor> live;
    std::vector<Use> uses(events_.size());
    MemoryUse traced;
    for (uint32_t i = 0; i < events_.size() && (events_[i]->time_ns < window.end_ns || i <= peak);
         ++i) {
      const Allocation& event = *events_[i];
      if (event.bytes > 0) uses[i] = use_of(i);
      if (event.bytes > 0 || partner_[i] != kNone)
        traced.*uses[event.bytes > 0 ? i : partner_[i]] += event.bytes / kBytesPerMib;
      if (event.bytes > 0 && i <= peak && partner_[i] > peak) live.push_back(describe(event));
      if (window.holds(event.time_ns)) curve.push_back(with_the_rest(traced, event, estimate));
      if (i == peak) result.peak = with_the_rest(traced, event, estimate);
    }
    result.results_mib = unfreed_activations_mib();
    result.curve = thinned(curve);
    result.largest = largest_of(live);
    return result;
  }

 private:
  uint32_t op_at(const Allocation& event) const {
    return event.thread < timeline_.threads.size()
               ? innermost_at(timeline_, timeline_.threads[event.thread].events, event.time_ns)
               : kNone;
  }

  bool is_within(const Allocation& event, std::string_view prefix) const {
    return enclosing(timeline_, op_at(event),
                     [prefix](std::string_view name) { return name.starts_with(prefix); }) != kNone;
  }

  /// By where a block was made, and where it was freed.
  Use use_of(uint32_t made) const {
    const Allocation* freed = partner_[made] == kNone ? nullptr : events_[partner_[made]];
    if (is_within(*events_[made], "autograd::engine"))
      return freed != nullptr && is_within(*freed, "autograd::engine") ? &MemoryUse::activations_mib
                                                                       : &MemoryUse::gradients_mib;
    if (is_within(*events_[made], "Optimizer.step") &&
        (freed == nullptr || !is_within(*freed, "autograd::engine")))
      return &MemoryUse::optimizer_mib;
    if (!workload_.served.list.empty() && is_within(*events_[made], "aten::cat")) {
      const auto next = std::partition_point(
          workload_.served.list.begin(), workload_.served.list.end(),
          [&](const Step& step) { return step.host.start_ns <= events_[made]->time_ns; });
      if (freed == nullptr ||
          (next != workload_.served.list.end() && freed->time_ns >= next->host.start_ns))
        return &MemoryUse::kv_cache_mib;
    }
    return &MemoryUse::activations_mib;
  }

  double unfreed_activations_mib() const {
    double bytes = 0;
    for (uint32_t i = 0; i < events_.size(); ++i) {
      if (events_[i]->bytes > 0 && partner_[i] == kNone && use_of(i) == &MemoryUse::activations_mib)
        bytes += events_[i]->bytes;
    }
    return bytes / kBytesPerMib;
  }

  /// What was allocated before the trace began has no events.
  static MemoryUse with_the_rest(MemoryUse use, const Allocation& event,
                                 const MemoryUse& estimate) {
    double rest_mib = std::max(0.0, event.allocated_bytes / kBytesPerMib - use.total_mib());
    for (const Use old : {&MemoryUse::weights_mib, &MemoryUse::optimizer_mib,
                          &MemoryUse::gradients_mib, &MemoryUse::kv_cache_mib}) {
      const double mib = std::clamp(estimate.*old - use.*old, 0.0, rest_mib);
      use.*old += mib;
      rest_mib -= mib;
    }
    use.other_mib = rest_mib;
    use.fragmentation_mib =
        std::max(0.0, event.reserved_bytes - event.allocated_bytes) / kBytesPerMib;
    return use;
  }

  LargeTensor describe(const Allocation& event) const {
    const uint32_t inner = op_at(event);
    if (inner == kNone) return {"(outside any op)", "", event.bytes / kBytesPerMib};
    const uint32_t outer = outermost_op(timeline_, inner);
    const uint32_t frame = user_frame_of(timeline_, inner);
    return {std::string(without_prefix(timeline_.name_of(outer == kNone ? inner : outer),
                                       "autograd::engine::evaluate_function: ")),
            frame == kNone ? "" : std::string(timeline_.name_of(frame)),
            event.bytes / kBytesPerMib};
  }

  const Workload& workload_;
  const Timeline& timeline_;
  std::vector<const Allocation*> events_;
  std::vector<uint32_t> partner_;  // the freeing of an allocation, and the reverse
};

}  // namespace

std::optional<Footprint> recorded_footprint(const Workload& workload, const MemoryUse& estimate) {
  if (workload.timeline.allocations.empty()) return std::nullopt;
  std::vector<const Allocation*> events = fullest_allocator(workload.timeline);
  return events.empty() ? std::nullopt
                        : std::optional(Ledger(workload, std::move(events)).footprint(estimate));
}

}  // namespace ridgeline
