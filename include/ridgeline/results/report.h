#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ridgeline/results/auto.h"
#include "ridgeline/results/common.h"
#include "ridgeline/results/fixes.h"
#include "ridgeline/results/kernels.h"
#include "ridgeline/results/memory.h"
#include "ridgeline/results/places.h"
#include "ridgeline/results/ranks.h"
#include "ridgeline/results/simulation.h"

namespace ridgeline {

struct IdleCause {
  std::string cause;
  std::string op;
  std::string source;
  double gaps = 0;  // in a step
  double step_ms = 0;
};

/// The steps of one kind, in a job that serves a language model.
struct StepKind {
  std::string name;
  uint64_t count = 0;
  double real_ms = 0;
  Range real_ms_range;
  std::optional<double> requests;
  std::optional<double> tokens;
  std::optional<double> context_tokens;  // of the mean request
  Verdict verdict;
  Utilisation utilisation;
  std::vector<RankedFix> fixes;
  std::vector<OpRow> ops;
};

struct StepSummary {
  uint64_t count = 0;
  std::string source;
  double kernels = 0;
  double profiled_ms = 0;
  double real_ms = 0;  // with no profiler
  Range real_ms_range;
  bool is_measured = false;
  std::string kind;  // of a served model's steps, if the report is about one kind
  std::vector<StepKind> kinds;
  // From the run profile.
  uint64_t timed = 0;
  std::optional<double> median_ms;
  std::optional<double> p99_ms;
  std::optional<double> backward_passes;
  std::optional<double> updates;
  std::optional<double> gpu_busy_fraction;
  std::vector<SlowStep> slowest;
};

struct Serving {
  std::string engine;
  std::optional<double> time_to_first_token_ms;
  std::optional<double> time_per_token_ms;
  std::optional<double> tokens_per_s;
  std::optional<double> joules_per_million_tokens;
  std::optional<double> cost_per_million_tokens;
  std::optional<double> weight_bytes;  // that a decode step reads
  std::optional<double> kv_cache_bytes;
  std::optional<double> decode_bound_ms;
  std::vector<std::string> advice;
};

struct Report {
  std::string path;  // of several ranks, the one that the rest of the report describes
  std::string device_name;
  std::string gpu;  // empty if it is not in the catalogue
  Totals totals;

  // The answer.
  StepSummary step;
  Verdict verdict;
  std::string basis;
  std::vector<RankedFix> fixes;
  std::optional<Combination> combination;
  std::vector<RankedFix> not_worth_it;
  std::vector<DeclinedFix> declined;
  std::vector<Diagnosis> diagnoses;
  std::vector<Note> warnings;

  // Where the real step goes.
  std::vector<PhaseRow> phases;
  std::vector<HostFunction> host;
  std::vector<ModuleRow> modules;
  std::vector<SourceRow> sources;
  TimeSplit real_time;
  std::vector<PathStretch> critical_path;
  Utilisation utilisation;
  MemoryReport memory;
  std::optional<Power> power;

  // As recorded.
  TimeSplit profiled_time;
  Communication communication;
  std::vector<IdleCause> idle;
  std::vector<OpRow> ops;
  std::vector<KernelRow> kernels;
  std::vector<Row> classes;
  std::vector<Row> annotations;
  std::vector<GpuLog> logs;

  // Across ranks.
  std::vector<RankSummary> ranks;
  std::vector<Straggler> stragglers;
  std::vector<CollectiveRow> collectives;
  std::vector<MfuLoss> mfu_losses;
  std::optional<Hang> hang;

  // Only for some kinds of job.
  std::optional<Serving> serving;
  std::optional<Simulation> simulation;
  std::optional<OutOfMemory> out_of_memory;
  std::optional<AutoRun> auto_run;

  std::shared_ptr<const TimelineViews> views;
  std::shared_ptr<const TimelineViews> rank_views;
};

}  // namespace ridgeline
