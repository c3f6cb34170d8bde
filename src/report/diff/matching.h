#pragma once

#include <map>
#include <string>
#include <vector>

#include "job/ops/work.h"
#include "ridgeline/results/diff.h"

namespace ridgeline {

/// The time that one op, kernel or cause takes in a step.
struct Part {
  OpClass op_class = OpClass::kOther;
  double ms = 0;

  void add(OpClass of, double more_ms) {
    if (more_ms > ms) op_class = of;
    ms += more_ms;
  }
};
using Parts = std::map<std::string, Part>;

/// The parts that changed by more than noise, and by enough to matter to the step.
std::vector<Cause> match_by_name(const Parts& before, const Parts& after, const char* kind,
                                 double step_ms);

/// The same, but work that has changed its name counts once.
///
///     softmax 4, bmm 3, mm 9   ->   flash_attention 2, mm 9       softmax, bmm -> flash_attention
///     add 2, mul 1, gelu 1     ->   triton_a 1, triton_b 1        add, mul, gelu -> 2 compiled
///     kernels
std::vector<Cause> match_work(const Parts& before, const Parts& after, const char* kind,
                              double step_ms);

}  // namespace ridgeline
