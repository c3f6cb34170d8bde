#include "machine/simulator/replayed_idle.h"

#include <algorithm>

namespace ridgeline {
namespace {

std::string_view cause_of(const Node& host) {
  switch (host.action->kind) {
    case Action::Kind::kLoad: return "input";
    case Action::Kind::kAllocate: return "allocation";
    case Action::Kind::kOwnWork: return "host-work";
    case Action::Kind::kSync: return host.op->uploads() ? "pageable-copy" : "sync";
    default: return "";
  }
}

/// What the host does other than launch, in order.
std::vector<IdleGap> host_stalls(const Replay& replay) {
  std::vector<IdleGap> stalls;
  double now_ns = 0;
  for (uint32_t step = 0; step <= kShownStep; ++step) {
    for (uint32_t i = 0; i < replay.graph().size(); ++i) {
      const Node& node = replay.graph()[i];
      if (node.lane != Lane::kHost) continue;
      const double from_ns = std::exchange(now_ns, replay.schedule().at(step, i).end_ns);
      if (!cause_of(node).empty())
        stalls.push_back({from_ns, now_ns, cause_of(node), node.op->name});
    }
  }
  return stalls;
}

/// A stall that fills half of the gap is its cause. Failing that, a sync that has just drained the
/// queue is.
void blame_host(IdleGap& gap, const std::vector<IdleGap>& stalls) {
  gap.cause = "launch";
  auto stall = std::partition_point(stalls.begin(), stalls.end(),
                                    [&](const IdleGap& one) { return one.end_ns < gap.start_ns; });
  for (; stall != stalls.end() && stall->start_ns < gap.end_ns; ++stall) {
    const double overlap_ns =
        std::min(gap.end_ns, stall->end_ns) - std::max(gap.start_ns, stall->start_ns);
    const bool drains = stall->cause == "sync" || stall->cause == "pageable-copy";
    const bool fills = overlap_ns > (gap.end_ns - gap.start_ns) / 2;
    if (!fills && !drains) continue;
    gap.cause = stall->cause;
    gap.op = stall->op;
    if (fills) return;
  }
}

}  // namespace

std::vector<IdleGap> find_idle_gaps(const Replay& replay) {
  std::vector<std::pair<const Schedule::Slot*, const Node*>> kernels;
  double busy_until_ns = 0;
  for (uint32_t i = 0; i < replay.graph().size(); ++i) {
    if (!is_gpu_work(replay.graph()[i])) continue;
    kernels.emplace_back(&replay.schedule().at(kShownStep, i), &replay.graph()[i]);
    busy_until_ns = std::max(busy_until_ns, replay.schedule().at(kShownStep - 1, i).end_ns);
  }
  std::stable_sort(kernels.begin(), kernels.end(),
                   [](auto& a, auto& b) { return a.first->start_ns < b.first->start_ns; });

  const std::vector<IdleGap> stalls = host_stalls(replay);
  std::vector<IdleGap> gaps;
  for (const auto& [slot, node] : kernels) {
    if (slot->start_ns > busy_until_ns) {
      gaps.push_back({busy_until_ns, slot->start_ns, "queued", node->op->name});
      if (slot->cause != nullptr && slot->cause->wait == Wait::kLaunch)
        blame_host(gaps.back(), stalls);
    }
    busy_until_ns = std::max(busy_until_ns, slot->end_ns);
  }
  return gaps;
}

}  // namespace ridgeline
