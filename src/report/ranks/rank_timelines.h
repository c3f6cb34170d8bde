#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>

#include "report/ranks/alignment.h"
#include "report/results/view_types.h"

namespace ridgeline {

/// One recorded step of several ranks on a common clock, for the page. Each trace is gone before
/// the clocks can be aligned, so a coarse copy of its middle steps is kept.
class RankTimelines {
 public:
  void add(const Workload& workload, const RankDigest& digest, const std::optional<Gpu>& gpu);

  /// The middle step of the rank that `report` describes. Of many ranks it draws the stragglers
  /// and an even sample of the rest. Null unless several ranks were added.
  std::shared_ptr<const TimelineViews> draw(std::span<const RankDigest> ranks,
                                            const Alignment& alignment, const Report& report) const;

 private:
  /// Its times count from `origin_ns` on the rank's own clock.
  struct Sketch {
    int64_t origin_ns = 0;
    Span step;
    std::vector<ViewSlice> loads;
    std::vector<ViewSlice> kernels;
  };

  std::map<std::string, Sketch> sketches_;  // by path
  StringTable names_;
};

}  // namespace ridgeline
