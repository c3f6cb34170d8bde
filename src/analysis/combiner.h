#pragma once

#include <optional>
#include <vector>

#include "changes/fix.h"
#include "ridgeline/report.h"

namespace ridgeline {

struct CombinationRules {
  double worth_adding = 0.02;  // of the step, for one more fix
  bool takes_blocked = false;
};

/// Applies several fixes to one program at once. It refers to its arguments.
class Combiner {
 public:
  Combiner(const Program& program, const Machine& machine, const Timeline& timeline,
           CombinationRules rules = {})
      : program_(program), machine_(machine), timeline_(timeline), rules_(rules) {}

  struct Attempt {
    Program program;
    std::vector<FixChoice> fixes;
    std::vector<FixAdvice> advice;
    double step_ms = 0;
  };

  /// Applies those of the fixes that apply, and are neither blocked nor lossy.
  Attempt attempt(std::vector<FixChoice> fixes) const;

  /// The smallest set that gives the shortest step. It starts from every fix, and leaves out each
  /// that the rest do as well without. Adding them one by one would miss pairs such as amp and
  /// cuda-graphs, where neither pays alone.
  std::optional<Combination> best(const std::vector<FixChoice>& candidates) const;

 private:
  const Program& program_;
  const Machine& machine_;
  const Timeline& timeline_;
  CombinationRules rules_;
};

}  // namespace ridgeline
