#pragma once

// What `ridgeline tune` is asked, and what it finds.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ridgeline/results/report.h"

namespace ridgeline {

/// What the fixes that are tried may change. Each level allows those before it.
enum class PrecisionLevel : uint8_t { kExact, kMixed, kLossy };

struct TuneSettings {
  std::vector<std::string> command;
  std::string folder;
  std::vector<std::string> skip;
  std::string goal = "time";  // or "energy"
  double budget_s = 900;
  size_t max_trials = 6;
  PrecisionLevel precision = PrecisionLevel::kExact;
};

struct Forecast {
  double step_ms = 0;
  Range step_ms_range;
};

/// The best trial's step, were the fixes that `--mixed` allows added to it.
struct MixedForecast : Forecast {
  std::vector<std::string> apply;  // none, if none would pay
};

struct NumericsCheck {
  std::string quantity;  // "losses", "gradient norms", "outputs", "next-token odds" or "batches"
  double difference = 0;
  double tolerance = 0;

  bool passes() const { return difference <= tolerance; }  // a NaN does not
};

struct FixNote {
  std::string id;
  std::string text;
};

struct Trial {
  std::vector<std::string> apply;  // as far as the job had a use for them
  /// untouched, faster, no-gain, wrong-results, crashed, out-of-memory, unfinished
  std::string outcome;
  std::string detail;
  std::optional<Forecast> predicted;
  std::optional<double> step_ms;
  std::optional<double> tokens_per_s;  // of a job that generates
  std::optional<double> ttft_ms;
  std::optional<double> items_per_s;  // of any other that does not train
  std::optional<double> energy_j;
  std::optional<double> start_up_s;  // beyond the untouched job's
  std::vector<NumericsCheck> checks;
  std::string log;
  std::string recording;
};

struct Tuning {
  std::vector<std::string> command;  // without its secrets
  std::string goal;
  PrecisionLevel precision = PrecisionLevel::kExact;
  std::vector<Trial> trials;  // the first is the untouched job
  size_t best = 0;
  std::vector<FixNote> lines;  // that do the same in the script
  std::vector<FixNote> refused;
  std::vector<std::string> syncs;
  std::optional<double> without_syncs_ms;
  std::optional<MixedForecast> mixed;
  double start_up_s = 0;
  std::string ended = "running";  // done, trials, budget, interrupted

  double speedup() const { return *trials.front().step_ms / *trials[best].step_ms; }
  /// That applies the best trial's fixes, if any paid.
  std::optional<std::string> run_command() const;
  /// After which the time that they save has made up for `start_up_s`.
  std::optional<double> steps_to_repay() const;
};

}  // namespace ridgeline
