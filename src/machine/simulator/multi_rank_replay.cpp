#include <cmath>
#include <map>

#include "base/lists.h"
#include "machine/simulator/outline.h"
#include "machine/simulator/simulator.h"

namespace ridgeline {
namespace {

struct Place {
  size_t rank = 0;
  uint32_t stop = 0;
};
/// Stops that become one node: a collective's members, or any other stop alone.
struct Rendezvous {
  std::vector<Place> members;
  double duration_ns = 0;
  size_t arrived = 0;
  uint32_t node = kNone;
};

class Joiner {
 public:
  Joiner(std::span<const Outline* const> ranks, const std::set<size_t>& excused)
      : ranks_(ranks), excused_(excused) {
    match();
    put_in_order();
  }

  Graph graph() const {
    Graph graph;
    for (const size_t index : order_) {
      const Rendezvous& meeting = meetings_[index];
      graph.add({.duration_ns = meeting.duration_ns});
      const bool has_others = any_in(
          meeting.members, [&](const Place& member) { return !excused_.contains(member.rank); });
      for (const Place& member : meeting.members) {
        if (excused_.contains(member.rank) && has_others) continue;
        const std::vector<Outline::Link>& links = ranks_[member.rank]->links;
        const auto [first, last] =
            std::equal_range(links.begin(), links.end(), Outline::Link{member.stop},
                             [](auto& a, auto& b) { return a.to < b.to; });
        for (const Outline::Link& link : std::span(first, last)) {
          const uint32_t from = node_of({member.rank, link.from});
          if (link.steps_back > 0 || from < meeting.node)
            graph.depend({from, Wait::kEvent, static_cast<uint16_t>(link.steps_back), link.lag_ns});
        }
      }
    }
    return graph;
  }

  uint32_t node_of(Place place) const {
    return meetings_[meeting_of_[place.rank][place.stop]].node;
  }

 private:
  /// The n-th collective of a kind in a group is the same one in every member, if all have as many.
  void match() {
    std::map<std::pair<uint32_t, Collective>, std::map<size_t, std::vector<uint32_t>>> series;
    for (size_t rank = 0; rank < ranks_.size(); ++rank) {
      const std::vector<Outline::Stop>& stops = ranks_[rank]->stops;
      meeting_of_.emplace_back(stops.size());
      for (uint32_t stop = 0; stop < stops.size(); ++stop) {
        const std::optional<Exchange>& exchange = stops[stop].exchange;
        exchange ? series[{exchange->group, exchange->op}][rank].push_back(stop)
                 : meet({{rank, stop}});
      }
    }
    for (const auto& [key, by_rank] : series) {
      const size_t count = by_rank.begin()->second.size();
      const bool is_uneven =
          any_in(by_rank, [&](const auto& own) { return own.second.size() != count; });
      std::vector<std::vector<Place>> members(count);
      for (const auto& [rank, stops] : by_rank) {
        for (size_t i = 0; i < stops.size(); ++i)
          is_uneven ? meet({{rank, stops[i]}}) : members[i].push_back({rank, stops[i]});
      }
      for (size_t i = 0; i < count && !is_uneven; ++i) meet(std::move(members[i]));
    }
  }

  void meet(std::vector<Place> members) {
    double duration_ns = INFINITY;
    for (const Place& member : members) {
      meeting_of_[member.rank][member.stop] = meetings_.size();
      duration_ns = std::min(duration_ns, ranks_[member.rank]->stops[member.stop].duration_ns);
    }
    meetings_.push_back({std::move(members), duration_ns});
  }

  /// Each rank goes on until a meeting that still lacks a member. If ranks issue two collectives in
  /// opposite orders, one goes ahead without them.
  void put_in_order() {
    std::vector<size_t> next(ranks_.size());
    std::vector<bool> is_waiting(ranks_.size());
    const auto release = [&](size_t index) {
      meetings_[index].node = static_cast<uint32_t>(order_.size());
      order_.push_back(index);
    };
    while (order_.size() < meetings_.size()) {
      const size_t before = order_.size();
      size_t blocking = 0;
      for (size_t rank = 0; rank < ranks_.size(); ++rank) {
        for (; next[rank] < meeting_of_[rank].size(); ++next[rank]) {
          const size_t index = meeting_of_[rank][next[rank]];
          Rendezvous& meeting = meetings_[index];
          if (!is_waiting[rank] && meeting.node == kNone &&
              ++meeting.arrived == meeting.members.size())
            release(index);
          is_waiting[rank] = meeting.node == kNone;
          if (!is_waiting[rank]) continue;
          blocking = index;
          break;
        }
      }
      if (order_.size() == before) release(blocking);
    }
  }

  std::span<const Outline* const> ranks_;
  const std::set<size_t>& excused_;
  std::vector<Rendezvous> meetings_;
  std::vector<std::vector<size_t>> meeting_of_;  // by rank and stop
  std::vector<size_t> order_;
};

}  // namespace

std::vector<RankTimes> replay_together(std::span<const Outline* const> ranks,
                                       const std::set<size_t>& excused) {
  // Ranks drift apart, within the slack of their queues, before the slowest holds them all.
  constexpr uint32_t kSteps = 2 * kSteadySteps;
  const Joiner joiner(ranks, excused);
  const Graph graph = joiner.graph();
  const Schedule schedule(graph, 0, kSteps);
  std::vector<RankTimes> times(ranks.size());
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    for (uint32_t stop = 0; stop < ranks[rank]->stops.size(); ++stop) {
      const auto end_ns = [&](uint32_t step) {
        return schedule.at(step, joiner.node_of({rank, stop})).end_ns;
      };
      times[rank] = {std::max(times[rank].step_ns, end_ns(kSteps - 1) - end_ns(kSteps - 2)),
                     std::max(times[rank].end_ns, end_ns(0))};
    }
  }
  return times;
}

double slowest_ns(std::span<const RankTimes> times, const std::set<size_t>& excused) {
  double step_ns = 0;
  for (size_t i = 0; i < times.size(); ++i)
    step_ns = excused.contains(i) ? step_ns : std::max(step_ns, times[i].step_ns);
  return step_ns;
}

}  // namespace ridgeline
