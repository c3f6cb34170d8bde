#pragma once

#include <optional>
#include <vector>

#include "predict/fixes/fix.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

struct CombinationRules {
  double worth_adding = 0.02;  // of the step, for one more fix
  bool takes_blocked = false;
  bool takes_lossy = false;    // those that `tune --lossy` applies
  bool takes_declined = true;  // those that need an edit, as their appliers would decline
};

/// Applies several fixes to one job at once. It refers to the job.
class Combiner {
 public:
  explicit Combiner(const Job& job, CombinationRules rules = {}) : job_(job), rules_(rules) {}

  struct Attempt {
    Job job;
    std::vector<FixChoice> fixes;
    std::vector<Advice> advice;
    double step_ms = 0;
  };

  /// Applies those of the fixes that apply, and that the rules take.
  Attempt attempt(std::vector<FixChoice> fixes) const;

  /// The smallest set that gives the shortest step. It starts from every fix, and leaves out each
  /// that the rest do as well without. Adding them one by one would miss pairs such as amp and
  /// cuda-graphs, where neither pays alone.
  std::optional<Combination> best(const std::vector<FixChoice>& candidates) const;

 private:
  const Job& job_;
  CombinationRules rules_;
};

}  // namespace ridgeline
