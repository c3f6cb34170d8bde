#pragma once

#include "ridgeline/results/report.h"

namespace ridgeline {

struct Outcome {
  double step_ms = 0;
  Range step_ms_range;
  Verdict verdict;
  TimeSplit time;
  std::vector<PathStretch> critical_path;
  std::string gpu;
  std::optional<Power> power;
  std::optional<double> cost_per_million_steps;  // on all GPUs
  double gpus = 1;
  double batches = 1;  // of the recorded size, in a step on all GPUs
  std::optional<double> peak_mib;
  std::optional<bool> fits;
  std::optional<double> tokens_per_s;
};

struct ReplayCheck {
  double recorded_span_ms = 0;
  double replayed_span_ms = 0;
  double unexplained_ms = 0;  // stalls on any stream that no dependency explains, kept as recorded
};

struct CacheUse {
  double hit_fraction = 0;
  double hbm_bytes = 0;  // a step
  double stall_ms = 0;
};

/// One row of a ranking or a sweep.
struct Variant {
  std::string name;
  Outcome step;
  std::string obstacle;  // why the job cannot run so
  std::string basis;
  bool is_chosen = false;
  std::optional<double> efficiency;  // batches a second on each GPU, over those before
};

struct RankPrediction {
  std::optional<int> rank;
  double before_ms = 0;
  double after_ms = 0;
  std::optional<double> recorded_span_ms;  // with `check_replay`
  std::optional<double> replayed_span_ms;
};

/// What failures cost. The fractions are of time that does useful work.
struct Reliability {
  double hours_between_failures = 0;
  double checkpoint_interval_s = 0;
  double restarting_fraction = 0;
  std::optional<double> carrying_on_fraction;
};

struct WhatIf {
  std::string path;
  double batch_scale = 1;
  Outcome before;
  Outcome after;
  std::vector<Advice> applied;
  std::vector<DeclinedFix> declined;
  std::string basis;
  std::vector<std::string> assumptions;
  std::optional<ReplayCheck> replay_check;
  std::vector<Note> warnings;
  std::shared_ptr<const TimelineViews> views;
  std::vector<std::string> hardware;  // the changes to it, in words
  std::vector<Variant> variants;
  std::optional<CacheUse> cache_before;
  std::optional<CacheUse> cache_after;
  std::vector<RankPrediction> ranks;
  std::optional<Reliability> reliability;
  std::optional<double> largest_batch_scale;  // that fits; with a sweep of the batch
};

}  // namespace ridgeline
