#pragma once

// All that the search knows. Only search.cpp changes it; the functions here decide, and start
// nothing.
//
//     trial 2   amp, compile, cuda-graphs   crashes: suspect cuda-graphs
//     trial 3   amp, compile                crashes: suspect amp
//     trial 4   tf32, compile               faster: refuse amp, and clear cuda-graphs
//     trial 5   tf32, compile, cuda-graphs  faster
//     trial 1 again, and then 5 and 1 in turn, until the gain is beyond their noise

#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "search/tune/runner.h"
#include "search/tune/trial_predictor.h"

namespace ridgeline {

inline constexpr double kMinGain = 0.02;  // of a trial that the search goes on from

/// One start of a trial.
struct TrialTiming {
  size_t start = 0;  // how many starts of any trial came before it
  double step_ms = 0;
  double cost = 0;  // the step, or its energy
};

struct TrialRecord {
  FixSet asked;
  FixSet applied;  // of a trial that was not timed, all that were asked for
  TrialRun run;    // its first start
  Trial result;
  std::vector<TrialTiming> timings;
  size_t starts = 1;
  size_t last_start = 0;
  double min_steps = 0;  // that its timings cover

  /// The geometric mean of its timings.
  double mean(double TrialTiming::*measure) const;
  double step_ms() const { return mean(&TrialTiming::step_ms); }
};

/// Why a fix is not proposed.
struct Ruling {
  enum class Kind : uint8_t {
    kSuspected,  // until a trial without it passes
    kRefused,    // it failed, or did not pay
    kDeclined,   // by its applier
  };
  const Fix* fix = nullptr;
  Kind kind = Kind::kRefused;
  std::string reason;
  std::string place;
};

struct Blame {
  std::vector<Ruling> rulings;
  FixSet suspects;  // of the last bad trial
};

struct SearchState {
  TuneSettings settings;
  std::vector<TrialRecord> trials;  // the first is the untouched job
  size_t leader = 0;                // the best by its first timing, which new trials go on from
  Blame blame;
  /// Null where the recording holds no GPU work.
  std::shared_ptr<const TrialPredictor> first_predictor;
  std::shared_ptr<const TrialPredictor> leader_predictor;
  /// The untouched job against itself, with its weights nudged by a rounding error.
  std::optional<std::vector<NumericsCheck>> nudged;
  size_t starts = 0;
  double left_s = 0;  // of the budget

  const TrialRecord& untouched() const { return trials.front(); }
  const TrialRecord& leading() const { return trials[leader]; }
};

// propose.cpp

struct Proposal {
  TrialRequest request;
  std::optional<Forecast> forecast;
};

/// Those that `tune` may try at a precision.
FixSet allowed_fixes(const TuneSettings& settings, PrecisionLevel precision);
/// The next start, or why there is none.
std::variant<Proposal, Tuning::End> propose(const SearchState& state);
/// A trial's step with other fixes, by the untouched job's recording. Compiled kernels and graphs
/// have no shapes, so the trial's own would tell less.
std::optional<Forecast> forecast_from(const SearchState& state, const TrialRecord& trial,
                                      FixSet fixes);

// judge.cpp

/// The result of a new trial, against the leader's.
Trial judge(const SearchState& state, const TrialRecord& trial);
/// The rulings that stand once a trial has been judged, and before it can become the leader.
Blame blame(const SearchState& state, const TrialRecord& trial);
/// The riskiest of the suspects that the trial's fault points to.
const Fix* likeliest_culprit(FixSet suspects, const TrialRecord& trial);

// timings.cpp

inline constexpr size_t kMaxStartsOfTrial = 4;

/// By what factor `after` is better, with 90% confidence.
Range gain_interval(const SearchState& state, const TrialRecord& before, const TrialRecord& after,
                    double TrialTiming::*measure = &TrialTiming::cost);
/// The leader, or a trial with fewer fixes that the timings do not show it to beat.
size_t proven_best(const SearchState& state);
/// The trial whose next timing would help most to settle `proven_best`, and which there is time
/// for.
std::optional<size_t> next_to_time(const SearchState& state);

}  // namespace ridgeline
