#include "search/tune/search.h"

#include <fmt/core.h>

#include "base/lists.h"
#include "ridgeline/error.h"
#include "search/tune/answer.h"
#include "search/tune/applicable.h"
#include "search/tune/numerics.h"

namespace ridgeline {
namespace {

std::string why_untimed(const TrialRun& run) {
  switch (run.end) {
    case TrialRun::End::kCrashed:
      return fmt::format("the job fails as it is: {}. See {}.", run.error, run.log);
    case TrialRun::End::kOutOfTime:
      return fmt::format(
          "the budget ran out before the untouched job was timed. Raise --budget, unless {} shows "
          "it training: then its steps were not found.",
          run.log);
    case TrialRun::End::kInterrupted: return "interrupted before the untouched job was timed.";
    default:
      return fmt::format(
          "the job ended before it was timed: tune needs a PyTorch loop of about 30 steps, "
          "and Python must not run with -I, -E or -S. See {}.{}",
          run.log, run.kept_files);
  }
}

class Search {
 public:
  Search(const TuneSettings& settings, const RunTrial& run_trial)
      : run_trial_(run_trial), state_{.settings = settings, .left_s = settings.budget_s} {}

  const SearchState& state() const { return state_; }
  bool was_interrupted() const { return was_interrupted_; }

  void run_untouched() {
    TrialRecord trial = new_trial({.max_s = state_.left_s});
    // A job that does not fit is measured against the least change that lets it run.
    const Fix* saves_memory = &fixes::checkpointing::kFix;
    if (trial.run.ran_out_of_memory() &&
        !any_in(choose_fixes(applicable_choices(state_.settings.skip)),
                [&](const FixChoice& skipped) { return skipped.fix == saves_memory; }))
      trial = new_trial({.apply = saves_memory, .max_s = state_.left_s});
    if (trial.run.end != TrialRun::End::kTimed) throw Error(why_untimed(trial.run));
    if (trial.timings.empty())
      throw Error("the GPU gave no power readings while the job ran. Tune for time instead.");
    state_.first_predictor = state_.leader_predictor = TrialPredictor::open(trial.run.recording);
    state_.trials.push_back(std::move(trial));
  }

  void run_new(const Proposal& proposal) {
    TrialRecord trial = new_trial(proposal.request);
    trial.result.predicted = proposal.forecast;
    trial.result = judge(state_, trial);
    if (!state_.nudged && may_be_rounding(trial.result.checks) && !was_interrupted_) {
      run_nudged();
      trial.result = judge(state_, trial);
    }
    if (trial.result.outcome == Trial::Outcome::kUnchecked && state_.trials.size() == 1) {
      throw Error(
          "the job starts from other weights each time, so its results cannot be checked. "
          "Give it a fixed seed, and do not let it resume from a trial's files.");
    }
    if (!was_interrupted_) state_.blame = blame(state_, trial);
    if (trial.result.outcome == Trial::Outcome::kFaster) {
      state_.leader = state_.trials.size();
      state_.leader_predictor = TrialPredictor::open(trial.run.recording);
    }
    state_.trials.push_back(std::move(trial));
  }

  void run_again(const TrialRequest& request) {
    TrialRecord& trial = state_.trials[*request.repeats];
    const TrialRecord again = new_trial(request);
    ++trial.starts;
    trial.last_start = again.last_start;
    if (again.timings.empty() || again.applied != trial.applied) return;
    // The earlier timings left out a pause that this one has met.
    if (std::exchange(trial.min_steps, request.min_steps) < request.min_steps)
      trial.timings.clear();
    append(trial.timings, again.timings);
  }

 private:
  TrialRun start(TrialRequest request) {
    // Starts differ more than stretches of one do, so a small budget is best spent on more starts.
    constexpr double kMinTimedS = 2;
    constexpr double kBudgetPerTimedS = 75;
    request.timed_s =
        std::clamp(state_.settings.budget_s / kBudgetPerTimedS, kMinTimedS, request.timed_s);
    TrialRun run;
    try {
      run = run_trial_(request);
    } catch (const std::exception& error) {
      if (state_.trials.empty()) throw;
      run = {.end = TrialRun::End::kCrashed, .error = error.what()};
    }
    ++state_.starts;
    state_.left_s -= run.seconds;
    was_interrupted_ |= run.end == TrialRun::End::kInterrupted;
    return run;
  }

  TrialRecord new_trial(const TrialRequest& request) {
    TrialRecord trial{
        .asked = request.apply, .applied = request.apply, .last_start = state_.starts};
    const TrialRun& run = trial.run = start(request);
    if (run.end != TrialRun::End::kTimed) return trial;
    trial.applied = run.notes.applied();
    const double step_ms = *run.notes.step_ms;
    const double cost_per_ms = state_.settings.goal == Goal::kEnergy ? run.power_w.value_or(0) : 1;
    if (cost_per_ms > 0)
      trial.timings.push_back({trial.last_start, step_ms, cost_per_ms * step_ms});
    return trial;
  }

  void run_nudged() {
    const TrialRecord& untouched = state_.untouched();
    const TrialRun run =
        start({.apply = untouched.applied, .max_s = state_.left_s, .nudges_weights = true});
    state_.nudged.emplace();
    if (run.end == TrialRun::End::kTimed)
      state_.nudged = check_numerics(untouched.run.notes.results, run.notes.results);
  }

  const RunTrial& run_trial_;
  SearchState state_;
  bool was_interrupted_ = false;
};

}  // namespace

Tuning search(const TuneSettings& settings, const RunTrial& run_trial,
              const std::function<void(const Tuning&)>& after_trial) {
  Search searching(settings, run_trial);
  const SearchState& state = searching.state();
  searching.run_untouched();
  after_trial(answer(state, Tuning::End::kRunning));
  while (!searching.was_interrupted()) {
    const std::variant<Proposal, Tuning::End> next = propose(state);
    const Proposal* proposal = std::get_if<Proposal>(&next);
    if (proposal == nullptr) return answer(state, std::get<Tuning::End>(next));
    if (proposal->request.repeats) {
      searching.run_again(proposal->request);
    } else {
      searching.run_new(*proposal);
      after_trial(answer(state, Tuning::End::kRunning));
    }
  }
  return answer(state, Tuning::End::kInterrupted);
}

}  // namespace ridgeline
