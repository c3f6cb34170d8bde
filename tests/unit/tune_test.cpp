#include <gtest/gtest.h>

#include <cmath>

#include "base/lists.h"
#include "base/text.h"
#include "predict/fixes/fix.h"
#include "search/tune/numerics.h"
#include "search/tune/search.h"
#include "ui/render/tuning.h"

namespace ridgeline {
namespace {

bool has(const Choices& apply, std::string_view id) {
  return std::find(apply.begin(), apply.end(), id) != apply.end();
}

const TuneSettings kMixed{.precision = PrecisionLevel::kMixed};

/// A job whose untouched recording is a real one, and whose every fix takes a fifth off its step.
Tuning search_with(
    const TuneSettings& settings, const std::function<void(const Choices&, TrialRun&)>& trouble,
    const std::function<void(const TrialRequest&, TrialRun&)>& control = [](auto&, auto&) {}) {
  const auto run_trial = [&](const TrialRequest& request) {
    const Choices& apply = request.apply;
    TrialRun run{.power_w = 500};
    if (apply.empty()) run.recording = RIDGELINE_ROOT "examples/mlp-sync.json.zst";
    run.notes.step_ms = 6 * std::pow(0.8, apply.size());
    run.notes.results.losses = {3, 2, 1};
    for (const std::string& id : apply) run.notes.applied.push_back({id, "how"});
    if (request.is_control()) control(request, run);
    trouble(apply, run);
    return run;
  };
  return search(settings, run_trial, [](const Tuning&) {});
}

TEST(Search, TriesWhatIsCheapFirstAndCompilesOnlyIfThereIsTime) {
  const Tuning tuning = search_with(kMixed, [](auto&, auto&) {});
  ASSERT_GE(tuning.trials.size(), 3);
  EXPECT_EQ(tuning.trials[1].apply, (Choices{"amp", "fused-optimizer", "cuda-graphs"}));
  EXPECT_LT(tuning.trials[1].predicted->step_ms, 4);
  EXPECT_TRUE(has(tuning.trials[tuning.best].apply, "compile"));
  const Tuning hurried =
      search_with({.budget_s = 50, .precision = PrecisionLevel::kMixed}, [](auto&, auto&) {});
  EXPECT_FALSE(any_in(hurried.trials, [](const Trial& one) { return has(one.apply, "compile"); }));
}

TEST(Search, KeepsPrecisionByDefaultAndPredictsWhatMixedWouldAdd) {
  const auto untroubled = [](auto&, auto&) {};
  const Tuning exact = search_with({}, untroubled);
  for (const Trial& trial : exact.trials) {
    for (const FixChoice& choice : choose_fixes(trial.apply))
      EXPECT_FALSE(choice.fix->changes_numerics) << choice.fix->id;
  }
  ASSERT_TRUE(exact.mixed);
  EXPECT_TRUE(has(exact.mixed->apply, "amp"));
  EXPECT_LT(exact.mixed->step_ms_range.low, exact.mixed->step_ms);
  EXPECT_LT(exact.mixed->step_ms_range.high, *exact.trials[exact.best].step_ms);
  EXPECT_TRUE(contains(render_tuning(exact, {}), "--mixed would add amp"));

  const Tuning skipping = search_with({.skip = {"tf32,amp,bf16"}}, untroubled);
  EXPECT_EQ(skipping.mixed.value().apply, Choices{});
  EXPECT_FALSE(search_with(kMixed, untroubled).mixed);
}

TEST(Search, AllowsADriftOnlyIfRoundingAloneCausesOne) {
  const auto drifts = [](const Choices& apply, TrialRun& run) {
    if (!apply.empty()) run.notes.results.losses[2] += 0.3;
  };
  EXPECT_EQ(search_with(kMixed, drifts).best, 0);
  const auto amplifies = [](auto&, TrialRun& run) { run.notes.results.losses[2] -= 0.2; };
  EXPECT_EQ(search_with(kMixed, drifts, amplifies).trials[1].outcome, "faster");
}

TEST(Search, TimesTheUntouchedJobAgainOverAPauseThatOnlyTheFasterTrialMet) {
  const auto pauses = [](const Choices& apply, TrialRun& run) {
    if (apply.empty()) return;
    run.notes.last_step = 900;
    run.notes.pause_share = 0.3;
  };
  const auto longer = [](const TrialRequest& request, TrialRun& run) {
    run.notes.is_fully_timed = true;
    run.notes.step_ms = request.min_steps / 100;
  };
  EXPECT_EQ(search_with(kMixed, pauses, longer).trials[0].step_ms, 9);
  EXPECT_EQ(search_with(
                kMixed, [](auto&, auto&) {}, longer)
                .trials[0]
                .step_ms,
            6);
}

TEST(Search, RefusesOnlyTheCulpritOfASilentCrash) {
  const Tuning tuning = search_with(kMixed, [](const Choices& apply, TrialRun& run) {
    if (has(apply, "amp")) run.end = TrialRun::End::kCrashed;
  });
  ASSERT_EQ(tuning.refused.size(), 1);
  EXPECT_EQ(tuning.refused[0].id, "amp");
  EXPECT_TRUE(has(tuning.trials[tuning.best].apply, "cuda-graphs"));
}

TEST(Search, NeverRecommendsASlowerOrAWrongTrial) {
  EXPECT_EQ(search_with(kMixed, [](const Choices& apply,
                                   TrialRun& run) { run.notes.step_ms = 6 + apply.size(); })
                .best,
            0);
  EXPECT_EQ(search_with(kMixed,
                        [](const Choices& apply, TrialRun& run) {
                          if (!apply.empty()) run.notes.results.losses[1] = NAN;
                        })
                .best,
            0);
}

TEST(Search, TakesASmallGainThatNoFixExplainsForTheHostsDrift) {
  // Of the fixes that are tried first, only the one that is predicted to do harm alone applies.
  const auto best_if_timed_at = [](double step_ms) {
    const auto trouble = [step_ms](const Choices& apply, TrialRun& run) {
      std::erase_if(run.notes.applied, [](const FixNote& fix) { return fix.id != "amp"; });
      if (!apply.empty()) run.notes.step_ms = step_ms;
    };
    return search_with(kMixed, trouble).best;
  };
  EXPECT_EQ(best_if_timed_at(5.5), 0);
  EXPECT_EQ(best_if_timed_at(4), 1);
}

TEST(Search, ForEnergyRefusesWhatIsFasterButHungrier) {
  const auto hungry = [](const Choices& apply, TrialRun& run) {
    run.power_w = (apply.empty() ? 3000 : 4000) / *run.notes.step_ms;
  };
  EXPECT_EQ(search_with({.goal = "energy"}, hungry).best, 0);
  EXPECT_NE(search_with({.goal = "time"}, hungry).best, 0);
}

bool passes(const Results& untouched, const Results& trial) {
  return !any_in(check_numerics(untouched, trial),
                 [](const NumericsCheck& check) { return !check.passes(); });
}

TEST(Numerics, AllowsForDropoutButNotForADrift) {
  Results untouched{.losses = {2.0, 2.4, 1.8, 2.2, 1.7, 2.1, 1.6, 2.0}};
  const Results other_masks{.losses = {2.3, 2.0, 2.2, 1.8, 2.1, 1.7, 2.0, 1.7}};
  EXPECT_FALSE(passes(untouched, other_masks));
  untouched.is_random = true;
  EXPECT_TRUE(passes(untouched, other_masks));
  EXPECT_FALSE(passes(untouched, {.losses = {2.3, 2.7, 2.1, 2.5, 2.0, 2.4, 1.9, 2.3}}));
}

TEST(Numerics, ComparesOutputsOnlyWhileTheInputsAgree) {
  const auto call = [](double token, double logit) {
    return Results::Call{{{"[1]", true, {token}}}, {{"[1]", false, {logit}}}};
  };
  const Results untouched{.calls = {call(1, 5), call(2, 6)}};
  EXPECT_TRUE(passes(untouched, {.calls = {call(1, 5.1), call(3, 60)}}));
  EXPECT_FALSE(passes(untouched, {.calls = {call(1, 5.1), call(2, 60)}}));
}

TEST(Numerics, AllowsOnlyALossyFixToMoveTheOddsOfTokens) {
  const Results untouched{.generates = true};
  const Results quantised{.token_distances = {0.1, 0.3}};
  EXPECT_FALSE(passes(untouched, quantised));
  EXPECT_TRUE(check_numerics(untouched, quantised, true)[0].passes());
  EXPECT_FALSE(check_numerics(untouched, {.token_distances = {0.5, 0.9}}, true)[0].passes());
  EXPECT_FALSE(check_numerics(untouched, {}, true)[0].passes());
}

TEST(Numerics, CatchesWorkersThatAllMakeTheSameBatch) {
  const auto batch = [](double value) { return Samples{{"[2]", false, {value, 1 - value}}}; };
  const Results untouched{.batches = {batch(0.4), batch(0.6)}};
  EXPECT_TRUE(passes(untouched, {.batches = {batch(0.5), batch(0.3)}}));
  EXPECT_FALSE(passes(untouched, {.batches = {batch(0.5), batch(0.5)}}));
}

}  // namespace
}  // namespace ridgeline
