#pragma once

#include "report/analyse.h"
#include "report/diff/matching.h"
#include "ridgeline/results/diff.h"

namespace ridgeline {

/// Reduces timelines, one after the other, to what a diff needs. The last is held against the rest.
class Comparison {
 public:
  explicit Comparison(AnalysisOptions options) : options_(std::move(options)) {}

  void add(const Timeline& timeline);
  Diff finish() &&;

 private:
  struct Side {
    DiffSide summary;
    Parts ops;
    Parts kernels;
    Parts classes;
    Parts idle;
    Parts modules;
    Parts sources;
    Parts phases;
    double weights = 0;       // that its matmuls read
    double rows = 0;          // of its first matmul with a weight, which follow the batch
    bool has_ops = false;     // for most of its time, which kernels inside graphs have not
    size_t marked_steps = 0;  // 0 if the whole trace counts as one
  };

  /// Drops the baselines that are far slower than the rest, whose spread would hide any change.
  void set_odd_runs_aside();
  size_t median_baseline() const;
  /// How far a further run could lie from the baselines, in this measure of a side.
  double spread_ms(double (*measure_ms)(const DiffSide&)) const;

  AnalysisOptions options_;
  std::vector<Side> sides_;
  std::vector<Note> warnings_;
  std::shared_ptr<TimelineViews> views_;
};

}  // namespace ridgeline
