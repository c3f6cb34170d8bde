#include "search/tune/search.h"

#include <fmt/core.h>

#include <cmath>
#include <numeric>
#include <set>

#include "base/lists.h"
#include "base/text.h"
#include "base/units.h"
#include "ridgeline/error.h"
#include "search/tune/applicable.h"
#include "search/tune/numerics.h"
#include "search/tune/secrets.h"

namespace ridgeline {
namespace {

constexpr double kWorthKeeping = 0.02;  // a smaller gain could be noise
constexpr double kHostDrift = 0.15;
constexpr double kWorthTrying = 0.05;
constexpr double kSureToPay = 0.1;  // by prediction alone
constexpr double kWeightyPause = 0.1;
constexpr double kMaxTimedAlikeS = 40;

using End = TrialRun::End;

bool has(const Choices& choices, std::string_view id) {
  return any_in(choices, [&](const std::string& choice) { return id_of(choice) == id_of(id); });
}

bool has(const std::vector<FixNote>& notes, std::string_view choice) {
  return any_in(notes, [&](const FixNote& note) { return note.id == id_of(choice); });
}

template <typename Others>
Choices without(Choices choices, const Others& others) {
  std::erase_if(choices, [&](const std::string& choice) { return has(others, choice); });
  return choices;
}

Choices joined(Choices choices, const Choices& more) {
  append(choices, without(more, choices));
  return applicable_choices(choices);
}

PrecisionLevel precision_of(const Fix& fix) {
  if (fix.applier->is_lossy) return PrecisionLevel::kLossy;
  return fix.changes_numerics ? PrecisionLevel::kMixed : PrecisionLevel::kExact;
}

Choices allowed_at(PrecisionLevel precision, const Choices& skipped) {
  Choices allowed;
  for (const Fix* fix : applicable_fixes()) {
    if (precision_of(*fix) > precision || fix->trades_time) continue;
    const auto amount = fix->applier->amount_for_this_host;
    allowed.push_back(std::string(fix->id) +
                      (amount == nullptr ? "" : fmt::format("={}", amount())));
  }
  return without(allowed, applicable_choices(skipped));
}

std::string likeliest_culprit(const Choices& suspects, const Trial& trial) {
  const std::string error = lower_case(trial.detail);
  const bool has_bad_batches = any_in(trial.checks, [](const NumericsCheck& check) {
    return check.quantity == "batches" && !check.passes();
  });
  const auto weight = [&](const Fix& fix) {
    if (trial.outcome == "wrong-results") {
      return has_bad_batches ? fix.applier->changes_batches : fix.changes_numerics;
    }
    return trial.outcome == "crashed" &&
           any_in(split(fix.applier->crash_clues, '|'),
                  [&](std::string_view clue) { return !clue.empty() && contains(error, clue); });
  };
  const Fix* culprit = nullptr;
  for (const Fix* fix : applicable_fixes()) {
    if (has(suspects, fix->id) && (culprit == nullptr || (weight(*fix) && !weight(*culprit))))
      culprit = fix;
  }
  return culprit == nullptr ? "" : std::string(culprit->id);
}

Choices slow_to_start() {
  Choices slow;
  for (const Fix* fix : applicable_fixes()) {
    if (fix->applier->is_slow_to_start) slow.emplace_back(fix->id);
  }
  return slow;
}

Forecast scaled(const Forecast& forecast, double scale) {
  return {forecast.step_ms * scale,
          {forecast.step_ms_range.low * scale, forecast.step_ms_range.high * scale}};
}

bool ran_out_of_memory(const TrialRun& run) {
  return run.end == End::kCrashed &&
         contains_any(lower_case(run.error), {"out of memory", "memoryerror"});
}

class Search {
 public:
  Search(const TuneSettings& settings, const RunTrial& run_trial)
      : settings_(settings),
        run_trial_(run_trial),
        allowed_(allowed_at(settings.precision, settings.skip)),
        tuning_{Secrets(settings.command).command(), settings.goal, settings.precision} {}

  const Tuning& tuning() const { return tuning_; }

  void run_untouched() {
    untouched_ = start({});
    // A job that does not fit is measured against the least change that lets it run.
    Choices needed;
    const std::string saves_memory(fixes::checkpointing::kFix.id);
    if (ran_out_of_memory(untouched_) && !has(applicable_choices(settings_.skip), saves_memory)) {
      needed = {saves_memory};
      untouched_ = start({needed});
      tuning_.lines = untouched_.notes.applied;
    }
    if (untouched_.end != End::kTimed) throw Error(why_untimed(untouched_));
    if (settings_.goal == "energy" && !untouched_.power_w)
      throw Error("the GPU gave no power readings while the job ran. Tune for time instead.");
    Trial trial = describe(untouched_, needed);
    trial.outcome = "untouched";
    tuning_.trials.push_back(trial);
    first_predictor_ = best_predictor_ = TrialPredictor::open(untouched_.recording);
    tuning_.syncs = untouched_.notes.syncs;
  }

  /// False if the search has ended.
  bool try_next() {
    const std::optional<Plan> plan = next_plan();
    if (!plan) return end("done");
    if (starts() >= settings_.max_trials) return end("trials");
    tried_.insert(plan->apply);
    const TrialRun run = start({plan->apply});
    Trial trial = describe(run, plan->apply);
    trial.predicted = plan->forecast;
    judge(run, trial);
    tuning_.trials.push_back(trial);
    if (run.end == End::kInterrupted || nudged_end_ == End::kInterrupted) return end("interrupted");
    if (run.end == End::kOutOfTime) return end("budget");
    trial.outcome == "faster" ? keep(run) : back_off(run, plan->apply);
    return true;
  }

 private:
  struct Plan {
    Choices apply;
    std::optional<Forecast> forecast;
  };

  TrialRun start(const TrialRequest& request) {
    TrialRun run = run_trial_(request);
    spent_s_ += run.seconds;
    controls_ += static_cast<size_t>(request.is_control());
    return run;
  }

  size_t starts() const { return tuning_.trials.size() + controls_; }

  /// A pause comes every so many steps, so a faster trial meets pauses that the first did not.
  void time_untouched_alike() {
    const double timed_s = best_notes_.last_step * *untouched_.notes.step_ms / 1e3;
    if (std::max(best_notes_.pause_share, untouched_.notes.pause_share) < kWeightyPause ||
        best_notes_.last_step <= untouched_.notes.last_step || timed_s > kMaxTimedAlikeS ||
        starts() >= settings_.max_trials ||
        spent_s_ + untouched_.seconds + timed_s > settings_.budget_s)
      return;
    Trial& first = tuning_.trials.front();
    const TrialRun run = start({.apply = first.apply, .min_steps = best_notes_.last_step});
    if (run.end == End::kInterrupted) tuning_.ended = "interrupted";
    if (run.end != End::kTimed || !run.notes.is_fully_timed) return;
    const Trial again = describe(run, first.apply);
    first.step_ms = again.step_ms;
    first.energy_j = again.energy_j;
    first.items_per_s = again.items_per_s;
  }

  const Trial& best() const { return tuning_.trials[tuning_.best]; }

  static std::string why_untimed(const TrialRun& run) {
    switch (run.end) {
      case End::kCrashed:
        return fmt::format("the job fails as it is: {}. See {}.", run.error, run.log);
      case End::kOutOfTime:
        return "the budget ran out before the untouched job was timed. Raise --budget.";
      case End::kInterrupted: return "interrupted before the untouched job was timed.";
      default:
        return fmt::format(
            "the job ended before it was timed: tune needs a PyTorch loop of about 30 steps, "
            "and Python must not run with -I, -E or -S. See {}.",
            run.log);
    }
  }

  /// From the best trial's recording or, as one inside graphs has no shapes, from the first's.
  std::optional<Plan> next_plan() const {
    const Choices open =
        without(without(without(allowed_, tuning_.refused), set_aside_), unneeded_);
    if (std::optional<Plan> cheap = plan_among(without(open, slow_to_start()))) return cheap;
    if (std::optional<Plan> fewer = plan_without_doubtful()) return fewer;
    return has_time_to_compile() ? plan_among(open) : std::nullopt;
  }

  /// Compiling takes about a minute, on top of a trial's usual time.
  bool has_time_to_compile() const {
    constexpr double kCompilingS = 60;
    const auto trials = static_cast<double>(tuning_.trials.size());
    return spent_s_ + spent_s_ / trials + kCompilingS < settings_.budget_s;
  }

  /// A fix stays only if there is evidence that it pays: from the simulator or, failing that, from
  /// a trial without it. Those that change numerics come first.
  std::optional<Plan> plan_without_doubtful() const {
    const Choices& kept = best().apply;
    for (const FixChoice& choice : choose_fixes(kept)) {
      const Choices rest = without(kept, Choices{std::string(choice.fix->id)});
      if (!choice.fix->changes_numerics || rest.empty() || tried_.contains(rest)) continue;
      if (!first_predictor_) return Plan{rest};
      const Forecast forecast = scaled(first_predictor_->predict(rest),
                                       *best().step_ms / first_predictor_->predict(kept).step_ms);
      if (forecast.step_ms < *best().step_ms * (1 + kSureToPay)) return Plan{rest, forecast};
    }
    return std::nullopt;
  }

  std::optional<Plan> plan_among(const Choices& open) const {
    const Choices& kept = best().apply;
    const Choices unused = without(open, kept);
    std::vector<Plan> plans;
    const auto add = [&](const TrialPredictor& predictor, const Choices& recorded,
                         const Choices& more) {
      const Forecast with = predictor.predict(joined(without(kept, recorded), more));
      const double scale = *best().step_ms / predictor.predict(without(kept, recorded)).step_ms;
      if (with.step_ms * scale > *best().step_ms * (1 - kWorthTrying)) return;
      plans.push_back({joined(kept, more), scaled(with, scale)});
    };
    if (first_predictor_ && !set_aside_.empty()) {
      // Nothing else is left out, so that a cure names its cause.
      const Choices rest = without(tuning_.trials.back().apply, without(allowed_, open));
      add(*first_predictor_, {}, without(joined(rest, first_predictor_->best_of(open)), kept));
    }
    if (best_predictor_) add(*best_predictor_, kept, best_predictor_->best_of(unused));
    if (first_predictor_)
      add(*first_predictor_, {}, without(first_predictor_->best_of(open), kept));
    plans.push_back(
        {joined(kept, first_predictor_ ? first_predictor_->unknown_of(unused) : unused)});
    if (const std::optional<Forecast>& hoped = best().predicted;
        hoped && first_predictor_ && kept.size() > 1 &&
        *best().step_ms > std::midpoint(hoped->step_ms, *untouched_.notes.step_ms)) {
      const Choices rest =
          without(kept, Choices{likeliest_culprit(kept, best())});  // it may be doing harm
      if (const Forecast forecast = first_predictor_->predict(rest);
          forecast.step_ms_range.low < *best().step_ms)
        plans.push_back({rest, forecast});
    }
    for (const Plan& plan : plans) {
      if (plan.apply != kept && !tried_.contains(plan.apply)) return plan;
    }
    return std::nullopt;
  }

  Trial describe(const TrialRun& run, const Choices& asked) const {
    Trial trial{.apply = asked, .log = run.log, .recording = run.recording};
    if (run.end != End::kTimed) return trial;
    std::erase_if(trial.apply,
                  [&](const std::string& choice) { return !has(run.notes.applied, choice); });
    trial.step_ms = run.notes.step_ms;
    if (run.notes.batch_size && run.notes.results.losses.empty()) {
      (run.notes.results.generates ? trial.tokens_per_s : trial.items_per_s) =
          1e3 * *run.notes.batch_size / *trial.step_ms;
    }
    trial.ttft_ms = run.notes.ttft_ms;
    if (run.power_w) trial.energy_j = *run.power_w * *trial.step_ms / 1e3;
    const double extra_s = run.notes.start_up_s - untouched_.notes.start_up_s;
    trial.start_up_s = extra_s > 0 ? extra_s : 0;
    return trial;
  }

  void judge(const TrialRun& run, Trial& trial) {
    if (run.end != End::kTimed) {
      const bool is_full = ran_out_of_memory(run);
      trial.outcome = run.end != End::kCrashed ? "unfinished"
                      : is_full                ? "out-of-memory"
                                               : "crashed";
      trial.detail = run.end == End::kTooShort ? "the job ended early" : run.error;
      return;
    }
    const Results& results = run.notes.results;
    if (results.weights != untouched_.notes.results.weights) {
      throw Error(
          "the job starts from other weights each time, so its results cannot be checked. "
          "Give it a fixed seed, and do not let it resume from a trial's files.");
    }
    const bool is_lossy = any_in(choose_fixes(trial.apply), [](const FixChoice& choice) {
      return choice.fix->applier->is_lossy;
    });
    trial.checks = check_numerics(untouched_.notes.results, results, is_lossy);
    if (!nudged_end_ && may_be_rounding(trial.checks) && starts() + 1 < settings_.max_trials) {
      const TrialRun nudged =
          start({.apply = tuning_.trials.front().apply, .nudges_weights = true});
      nudged_end_ = nudged.end;
      if (nudged.end == End::kTimed)
        nudged_ = check_numerics(untouched_.notes.results, nudged.notes.results);
    }
    allow_for_rounding(nudged_, trial.checks);
    const auto failed = std::find_if(trial.checks.begin(), trial.checks.end(),
                                     [](const NumericsCheck& check) { return !check.passes(); });
    if (trial.checks.empty() || failed != trial.checks.end()) {
      trial.outcome = "wrong-results";
      trial.detail = trial.checks.empty() ? "the job has no loss or output that can be checked"
                                          : describe_failure(*failed);
      return;
    }
    const auto cost = [&](const Trial& of) {
      return settings_.goal == "energy" ? of.energy_j : of.step_ms;
    };
    // With fewer fixes, it need only be as fast.
    const bool is_simpler = !trial.apply.empty() && without(trial.apply, best().apply).empty();
    const bool gains =
        cost(trial) &&
        *cost(trial) < *cost(best()) * (is_simpler ? 1 + kWorthKeeping : 1 - kWorthKeeping);
    const bool is_faster = gains && (is_simpler || !may_be_drift(trial));
    trial.outcome = is_faster && trial.apply != best().apply ? "faster" : "no-gain";
  }

  /// The host's speed moves between processes, so a small gain counts only if the fixes explain it.
  bool may_be_drift(const Trial& trial) const {
    if (!first_predictor_ || settings_.goal == "energy" ||
        *trial.step_ms < *best().step_ms * (1 - kHostDrift) ||
        !first_predictor_->unknown_of(without(trial.apply, best().apply)).empty())
      return false;
    return first_predictor_->predict(trial.apply).step_ms >
           first_predictor_->predict(best().apply).step_ms * (1 - kWorthKeeping);
  }

  static std::string describe_failure(const NumericsCheck& check) {
    if (!std::isfinite(check.difference))
      return "its " + check.quantity + " are unlike the untouched job's";
    return fmt::format("its {} differ by {}, where {} is allowed", check.quantity,
                       format_percent(check.difference), format_percent(check.tolerance));
  }

  void keep(const TrialRun& run) {
    for (const std::string& dropped : without(best().apply, tuning_.trials.back().apply))
      tuning_.refused.push_back({std::string(id_of(dropped)), "the job was as fast without it"});
    tuning_.best = tuning_.trials.size() - 1;
    best_notes_ = run.notes;
    tuning_.lines = run.notes.applied;
    tuning_.syncs = run.notes.syncs;
    best_predictor_ = TrialPredictor::open(run.recording);
    close_declined(run.notes, nullptr);
    settle_blame();
  }

  /// A cure names its cause only if nothing else was left out, as amp is where it needs graphs to
  /// pay. Otherwise the other suspect takes its turn.
  void settle_blame() {
    const std::vector<FixNote> aside = std::exchange(set_aside_, {});
    if (aside.empty()) return;
    const Choices others = without(without(std::exchange(suspects_, {}), best().apply), aside);
    if (others.empty())
      tuning_.refused.push_back(aside.back());
    else
      set_aside_.push_back({likeliest_culprit(others, best()), aside.back().text});
  }

  void back_off(const TrialRun& run, const Choices& asked) {
    const Trial& trial = tuning_.trials.back();
    Choices suspects = without(trial.apply, best().apply);
    if (run.end != End::kTimed) {
      // One that had not yet been applied is a suspect only if there is no other.
      const Choices applied = without(suspects, run.notes.declined);
      if (!applied.empty()) suspects = applied;
    }
    const std::string culprit = likeliest_culprit(suspects, trial);
    const std::string reason =
        trial.outcome == "no-gain" ? "the job was no faster with it" : trial.detail;
    if (suspects.size() > 1 || (suspects.size() == 1 && suspects != without(asked, best().apply) &&
                                run.end != End::kTimed)) {
      set_aside_.push_back({culprit, reason});
      suspects_ = suspects;
      return;
    }
    if (!culprit.empty()) tuning_.refused.push_back({culprit, reason});
    if (run.end == End::kTimed)
      close_declined(run.notes, culprit.empty()
                                    ? nullptr
                                    : choose_fixes({&culprit, 1})[0].fix->applier->makes_needless);
  }

  /// `spared` was declined only for another fix's sake, as amp is beside bf16.
  void close_declined(const TrialNotes& notes, const Fix* spared) {
    for (const FixNote& fix : notes.declined) {
      if (spared == nullptr || fix.id != spared->id)
        (has(notes.failed, fix.id) ? tuning_.refused : unneeded_).push_back(fix);
    }
  }

  /// From the untouched job's recording, since compiled kernels have no shapes.
  std::optional<MixedForecast> forecast_mixed() const {
    if (settings_.precision != PrecisionLevel::kExact || !first_predictor_) return std::nullopt;
    const Choices& kept = best().apply;
    const Choices mixed = without(allowed_at(PrecisionLevel::kMixed, settings_.skip), allowed_);
    if (!mixed.empty() && first_predictor_->unknown_of(mixed) == mixed) return std::nullopt;
    const double step_ms = *best().step_ms;
    const double scale = step_ms / first_predictor_->predict(kept).step_ms;
    const Choices more = without(first_predictor_->best_of(joined(kept, mixed)), kept);
    const Forecast with = scaled(first_predictor_->predict(joined(kept, more)), scale);
    if (with.step_ms < step_ms * (1 - kWorthKeeping)) return MixedForecast{with, more};
    return MixedForecast{{step_ms, {step_ms, step_ms}}};
  }

  bool end(const char* why) {
    tuning_.ended = why;
    if (tuning_.best != 0 && tuning_.ended != "interrupted") time_untouched_alike();
    append(tuning_.refused, std::exchange(set_aside_, {}));
    // Later trials find the compiler's cache warm.
    tuning_.start_up_s = best().start_up_s.value_or(0);
    for (const Trial& trial : tuning_.trials) {
      const auto both_wait = [&](const Fix* fix) {
        return fix->applier->is_slow_to_start && has(trial.apply, fix->id) &&
               has(best().apply, fix->id);
      };
      if (any_in(applicable_fixes(), both_wait))
        tuning_.start_up_s = std::max(tuning_.start_up_s, trial.start_up_s.value_or(0));
    }
    if (best_predictor_ && !tuning_.syncs.empty()) {
      tuning_.without_syncs_ms =
          *best().step_ms *
          best_predictor_->predict({std::string(fixes::no_sync::kFix.id)}).step_ms /
          best_predictor_->predict({}).step_ms;
    }
    tuning_.mixed = forecast_mixed();
    return false;
  }

  const TuneSettings& settings_;
  const RunTrial& run_trial_;
  const Choices allowed_;
  Tuning tuning_;
  TrialRun untouched_;
  std::shared_ptr<const TrialPredictor> first_predictor_;
  std::shared_ptr<const TrialPredictor> best_predictor_;
  std::vector<FixNote> set_aside_;
  Choices suspects_;  // of the last bad trial
  std::vector<FixNote> unneeded_;
  std::set<Choices> tried_;
  TrialNotes best_notes_;
  std::optional<End> nudged_end_;
  std::vector<NumericsCheck> nudged_;
  size_t controls_ = 0;
  double spent_s_ = 0;
};

}  // namespace

Tuning search(const TuneSettings& settings, const RunTrial& run_trial,
              const std::function<void(const Tuning&)>& after_trial) {
  Search searching(settings, run_trial);
  searching.run_untouched();
  do {
    after_trial(searching.tuning());
  } while (searching.try_next());
  return searching.tuning();
}

}  // namespace ridgeline
