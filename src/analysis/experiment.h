#pragma once

#include "analysis/analyse.h"
#include "analysis/memory.h"
#include "analysis/predictor.h"
#include "changes/hardware.h"
#include "changes/scale_out.h"

namespace ridgeline {

/// What a sweep may vary.
struct Hardware {
  std::optional<Gpu> gpu;  // none: the one that was recorded
  ClockPolicy clock_policy;
  double batch_scale = 1;
  std::optional<Layout> layout;
};

/// One recorded step with the user's fixes, ready to be tried on any hardware.
class Experiment {
 public:
  Experiment(const Timeline& timeline, std::span<const FixChoice> fixes, const Changes& changes,
             const Question& question);

  struct Run {
    Program program;
    Machine machine;
    std::vector<FixAdvice> applied;
    std::vector<DeclinedFix> declined;
    std::vector<std::string> assumptions;
    std::string obstacle;
    std::string basis;
    std::optional<CacheChange> cache;
    std::optional<Layout> layout;
    double batch_scale = 1;
    std::optional<MemoryUse> memory;
  };
  Run run(const Hardware& hardware) const;

  /// The step and its power, without the verdict, which takes several more replays.
  StepPrediction time(const Run& run, const Replay& replay) const;
  /// The recorded GPU, with its watts filled in. Throws `Error` if it is unknown.
  Gpu recorded_gpu() const;

  const Workload workload;
  const Machine machine;
  const Program program;
  const MemoryModel memory;

 private:
  std::string why_no_room(const Run& run) const;
  void change_memory_system(Run& run) const;

  std::span<const FixChoice> fixes_;
  const Changes& changes_;
  double power_scale_ = 1;  // measured over modelled
};

}  // namespace ridgeline
