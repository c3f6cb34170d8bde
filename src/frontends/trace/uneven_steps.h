#pragma once

#include <map>
#include <vector>

#include "frontends/trace/overheads.h"

namespace ridgeline {

/// What some of a trace's steps do, and its usual one does not.
///
/// Of 16 steps, 14 take 45 ms and two 1,145 ms. The usual step is one of the 14, and a pause of
/// 2 x 1,100 / 16 ms brings it to the mean. A step's time is its own kernels' and the GPU's idle
/// time during it, since the host's range for a step says little when it runs ahead. What only the
/// first step does is warm-up, and is left out.
class UnevenSteps {
 public:
  explicit UnevenSteps(const Workload& workload);

  std::span<const OverheadSpan> overheads() const { return overheads_; }
  /// All but those that take several times as long as the median one.
  std::vector<Step> quick_steps() const;
  /// Makes the program of the usual step stand for the mean one.
  void average_into(Program& program, const Step& usual) const;

 private:
  struct OverheadTime {
    double host_ns = 0;
    double idle_ns = 0;  // of the GPU meanwhile
    Span longest;
  };
  struct StepTime {
    double idle_ns = 0;
    double kernel_ns = 0;
    double excess_ns = 0;  // over the median step, if it is a slow one
    std::map<Overhead, OverheadTime> overheads;
  };

  void find_slow_steps();
  void average_overhead(Overhead overhead, const StepTime& usual, Program& program) const;
  void average_the_rest(Program& program) const;

  const Workload& workload_;
  std::vector<OverheadSpan> overheads_;
  std::vector<StepTime> times_;  // empty if the steps were not marked, or are a server's
};

}  // namespace ridgeline
