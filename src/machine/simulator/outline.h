#pragma once

#include <optional>
#include <set>
#include <span>
#include <vector>

#include "machine/simulator/graph.h"

namespace ridgeline {

/// One rank's graph, cut down to its collectives and the ends of its lanes. All work between two of
/// these becomes the lag of one link, so it replays as the whole graph would, whatever the
/// collectives take.
///
///     a (3) -> b (2) -> reduce -> c (4) -> end        start -5-> reduce -4-> end
struct Outline {
  struct Stop {
    double duration_ns = 0;
    std::optional<Exchange> exchange;
  };
  struct Link {
    uint32_t to = 0;
    uint32_t from = 0;
    uint32_t steps_back = 0;
    double lag_ns = 0;
  };
  std::vector<Stop> stops;  // the first is the start; its duration is how late the rank begins
  std::vector<Link> links;  // in the order of `to`
};

Outline outline_of(const Graph& graph);

struct RankTimes {
  double step_ns = 0;  // the steady one
  double end_ns = 0;   // of the first
};

/// Replays ranks together. A collective begins when the last member arrives, and takes as long as
/// it did for the member that waited least. No rank waits for `excused`, as if they were as fast as
/// the rest.
std::vector<RankTimes> replay_together(std::span<const Outline* const> ranks,
                                       const std::set<size_t>& excused = {});
/// The job's step.
double slowest_ns(std::span<const RankTimes> times, const std::set<size_t>& excused = {});

}  // namespace ridgeline
