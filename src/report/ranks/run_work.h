#pragma once

#include <span>
#include <vector>

#include "decode/timeline/rank_notes.h"

namespace ridgeline {

/// Each rank's own work in the steps that all of them timed. A remedy is a change to a copy of it.
struct RunWork {
  struct Cell {
    const RankSteps::Step* step = nullptr;
    double own_ms = 0;  // the step, without its waits
    bool has_even_passes = false;
  };
  struct Row {
    int64_t number = 0;
    double weight = 0;  // the part of the run that it stands for
    double step_ms = 0;
    std::vector<Cell> cells;  // as `ranks`
  };

  explicit RunWork(std::span<const RankSteps> all);

  /// Of the slowest pipeline, in the mean step. Without stages, that is the slowest rank.
  double critical_ms() const;

  template <typename Measure>
  double mean(Measure measure) const {
    double total = 0;
    for (const Row& row : rows) total += row.weight * measure(row);
    return total;
  }

  std::span<const RankSteps> ranks;
  std::vector<std::vector<size_t>> stages;  // places in `ranks`; the Nth of each are one pipeline
  std::vector<Row> rows;
};

}  // namespace ridgeline
