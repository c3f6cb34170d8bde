#pragma once

#include "predict/experiment.h"
#include "report/ranks/digest.h"
#include "ridgeline/changes.h"

namespace ridgeline {

/// Makes the same changes on every rank, and replays the ranks together before and after.
class JointWhatIf {
 public:
  JointWhatIf(std::span<const FixChoice> fixes, const Changes& changes,
              const AnalysisOptions& options);

  /// Whether the changes concern more than the leading rank.
  bool is_needed() const;
  void add(const Timeline& timeline);
  /// Moves the leading rank's prediction by what the joint replay shows. Throws `Error`.
  void correct(WhatIf& result, size_t ranks_given) const;

 private:
  std::vector<RankTimes> replay(size_t outline, const std::set<size_t>& excused = {}) const;
  size_t place_of(int rank) const;
  void check_spans(WhatIf& result) const;

  std::span<const FixChoice> fixes_;
  const Changes& changes_;
  const AnalysisOptions& options_;
  std::optional<int> slowed_rank_;
  double slowdown_ = 1;
  std::vector<RankDigest> ranks_;
  std::vector<double> spans_ns_;
};

}  // namespace ridgeline
