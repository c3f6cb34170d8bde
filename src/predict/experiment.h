#pragma once

#include "machine/simulator/replay.h"
#include "predict/fixes/fix.h"
#include "predict/levers/levers.h"
#include "predict/parallel/scale_out.h"
#include "predict/scaling/other_gpu.h"
#include "ridgeline/changes.h"

namespace ridgeline {

/// What a sweep may vary.
struct Scenario {
  std::optional<Gpu> gpu;  // none: the one that was recorded
  ClockPolicy clock_policy;
  double batch_scale = 1;
  std::optional<Layout> layout;
  Cluster cluster;
};

/// One job with the user's fixes, ready to be tried on any hardware.
class Experiment {
 public:
  Experiment(Job given, std::span<const FixChoice> fixes, const Changes& changes);

  struct Run {
    Job job;
    std::vector<Advice> applied;
    std::vector<DeclinedFix> declined;
    std::vector<std::string> assumptions;
    std::string obstacle;
    Basis basis = Basis::kModelled;
    std::optional<CacheChange> cache;
    std::optional<Layout> layout;
    double batch_scale = 1;
    std::optional<MemoryUse> memory;
  };
  Run run(const Scenario& scenario) const;

  /// The step and its power, without the verdict, which takes several more replays.
  Outcome time(const Run& run, const Replay& replay) const;
  /// The recorded GPU, with its watts filled in. Throws `Error` if it is unknown.
  Gpu recorded_gpu() const;

  const Job job;

 private:
  std::string why_no_room(const Run& run) const;
  void change_memory_system(Run& run) const;

  std::span<const FixChoice> fixes_;
  const Changes& changes_;
  double power_scale_ = 1;  // measured over modelled
};

}  // namespace ridgeline
