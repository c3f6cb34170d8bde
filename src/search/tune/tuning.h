#pragma once

// What `ridgeline tune` is asked, and what it finds.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "predict/fixes/fix.h"
#include "report/results/patch.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

enum class Goal : uint8_t { kTime, kEnergy };

struct TuneSettings {
  std::vector<std::string> command;
  std::string folder;
  std::vector<std::string> skip;
  Goal goal = Goal::kTime;
  double budget_s = 900;
  size_t max_trials = 6;
  PrecisionLevel precision = PrecisionLevel::kExact;
};

struct Forecast {
  double step_ms = 0;
  Range step_ms_range;

  Forecast scaled(double by) const {
    return {step_ms * by, {step_ms_range.low * by, step_ms_range.high * by}};
  }
};

/// The best trial's step, were the fixes that `--mixed` allows added to it.
struct MixedForecast : Forecast {
  std::vector<std::string> apply;  // none, if none would pay
};

enum class Quantity : uint8_t { kLosses, kGradientNorms, kOutputs, kNextTokenOdds, kBatches };

struct NumericsCheck {
  Quantity quantity = Quantity::kLosses;
  double difference = 0;
  double tolerance = 0;

  bool passes() const { return difference <= tolerance; }  // a NaN does not
};

struct FixNote {
  std::string id;
  std::string text;
  std::string place;  // in the user's code
};

struct FixShare {
  std::string id;
  std::optional<double> without_ms;  // the step with all the other fixes
  bool is_measured = false;
  std::optional<double> share;  // of the gain's logarithm
};

struct Trial {
  enum class Outcome : uint8_t {
    kUntouched,
    kFaster,
    kNoGain,
    kWrongResults,
    kUnchecked,
    kCrashed,
    kOutOfMemory,
    kUnfinished,
  };

  std::vector<std::string> apply;  // as far as the job had a use for them
  Outcome outcome = Outcome::kUntouched;
  std::string detail;
  std::optional<Forecast> predicted;
  std::optional<double> step_ms;
  std::vector<double> timings_ms;      // one for each start
  std::optional<double> tokens_per_s;  // of a job that generates
  std::optional<double> ttft_ms;
  std::optional<double> items_per_s;  // of any other that does not train
  std::optional<double> energy_j;
  std::optional<double> start_up_s;  // beyond the untouched job's
  std::vector<NumericsCheck> checks;
  std::string log;
  std::string recording;

  /// Whether it computed what the untouched job does.
  bool passed() const { return outcome <= Outcome::kNoGain; }
};

/// It is stored and shared, so it holds none of the job's arguments.
struct Tuning {
  enum class End : uint8_t { kRunning, kDone, kTrials, kBudget, kInterrupted };

  Goal goal = Goal::kTime;
  PrecisionLevel precision = PrecisionLevel::kExact;
  std::vector<Trial> trials;  // the first is the untouched job
  size_t best = 0;
  Range speedup_range{1, 1};
  std::vector<FixShare> shares;
  std::vector<FixNote> lines;  // that do the same in the script
  std::vector<FixNote> refused;
  std::vector<std::string> syncs;
  std::optional<double> without_syncs_ms;
  std::optional<MixedForecast> mixed;
  std::optional<double> pause_step;  // after which the job takes no step for long
  double start_up_s = 0;
  End ended = End::kRunning;
  std::optional<Patch> patch;

  double speedup() const { return *trials.front().step_ms / *trials[best].step_ms; }
  /// That applies the best trial's fixes to a job, if any paid.
  std::optional<std::string> run_command(std::string_view job = "COMMAND...") const;
  /// After which the time that they save has made up for `start_up_s`.
  std::optional<double> steps_to_repay() const;
};

// As tune.json spells them.
std::string name_of(Goal goal);
std::string name_of(PrecisionLevel precision);
std::string name_of(Quantity quantity);
std::string name_of(Trial::Outcome outcome);
std::string name_of(Tuning::End end);

}  // namespace ridgeline
