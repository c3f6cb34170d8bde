#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "base/lists.h"
#include "base/text.h"
#include "predict/fixes/fix.h"
#include "ridgeline/error.h"
#include "search/tune/numerics.h"
#include "search/tune/search.h"
#include "search/tune/trial_predictor.h"
#include "ui/render/tuning.h"

namespace ridgeline {
namespace {

using Ids = std::vector<std::string>;
using Trouble = std::function<void(const TrialRequest&, TrialRun&)>;

const Fix* const kAmp = &fixes::amp::kFix;
const Fix* const kGraphs = &fixes::cuda_graphs::kFix;
const TuneSettings kMixed{.precision = PrecisionLevel::kMixed};

bool has(const Ids& apply, std::string_view id) { return std::ranges::count(apply, id) > 0; }

void untroubled(const TrialRequest& /*request*/, TrialRun& /*run*/) {}

/// A job whose untouched recording is a real one, and whose every fix takes a fifth off its step.
Tuning search_with(const TuneSettings& settings, const Trouble& trouble) {
  const auto run_trial = [&](const TrialRequest& request) {
    TrialRun run{.power_w = 500, .seconds = 10};
    if (request.apply.empty()) run.recording = RIDGELINE_ROOT "examples/mlp-sync.json.zst";
    run.notes.step_ms = 6 * std::pow(0.8, request.apply.size());
    run.notes.results.losses = {3, 2, 1};
    run.notes.results.weights = {{"[1]", false, {0.5}}};
    for (const Fix* fix : request.apply.fixes())
      run.notes.events.push_back({fix, FixEvent::Outcome::kApplied, "how"});
    trouble(request, run);
    return run;
  };
  return search(settings, run_trial, [](const Tuning&) {});
}

TEST(Search, TriesWhatIsCheapFirstAndCompilesOnlyIfThereIsTime) {
  const Tuning tuning = search_with(kMixed, untroubled);
  ASSERT_GE(tuning.trials.size(), 3);
  EXPECT_EQ(tuning.trials[1].apply, (Ids{"amp", "fused-optimizer", "cuda-graphs"}));
  EXPECT_LT(tuning.trials[1].predicted->step_ms, 4);
  EXPECT_TRUE(has(tuning.trials[tuning.best].apply, "compile"));
  const Tuning hurried =
      search_with({.budget_s = 50, .precision = PrecisionLevel::kMixed}, untroubled);
  EXPECT_FALSE(any_in(hurried.trials, [](const Trial& one) { return has(one.apply, "compile"); }));
  EXPECT_GE(hurried.trials[0].timings_ms.size(), 2);
}

TEST(Search, KeepsPrecisionByDefaultAndPredictsWhatMixedWouldAdd) {
  const Tuning exact = search_with({}, untroubled);
  for (const Trial& trial : exact.trials) {
    for (const FixChoice& choice : choose_fixes(trial.apply))
      EXPECT_FALSE(choice.fix->changes_numerics()) << choice.fix->id;
  }
  ASSERT_TRUE(exact.mixed);
  EXPECT_TRUE(has(exact.mixed->apply, "amp"));
  EXPECT_LT(exact.mixed->step_ms_range.low, exact.mixed->step_ms);
  EXPECT_LT(exact.mixed->step_ms_range.high, *exact.trials[exact.best].step_ms);
  EXPECT_TRUE(contains(render_tuning(exact, {}, ""), "--mixed would add amp"));

  const Tuning skipping = search_with({.skip = {"tf32,amp,bf16"}}, untroubled);
  EXPECT_EQ(skipping.mixed.value().apply, Ids{});
  EXPECT_FALSE(search_with(kMixed, untroubled).mixed);
}

TEST(Search, AllowsADriftOnlyIfRoundingAloneCausesOne) {
  const auto drifts = [](const TrialRequest& request, TrialRun& run) {
    if (!request.apply.empty()) run.notes.results.losses[2] += 0.3;
  };
  EXPECT_EQ(search_with(kMixed, drifts).best, 0);
  const auto amplifies = [&](const TrialRequest& request, TrialRun& run) {
    drifts(request, run);
    if (request.nudges_weights) run.notes.results.losses[2] -= 0.2;
  };
  EXPECT_EQ(search_with(kMixed, amplifies).trials[1].outcome, Trial::Outcome::kFaster);
}

TEST(Search, TimesTheUntouchedJobAgainOverAPauseThatOnlyTheFasterTrialMet) {
  const auto pauses = [](const TrialRequest& request, TrialRun& run) {
    if (request.min_steps > 0) run.notes.step_ms = request.min_steps / 100;
    if (request.apply.empty()) return;
    run.notes.last_step = 900;
    run.notes.pause_share = 0.3;
  };
  EXPECT_NEAR(*search_with(kMixed, pauses).trials[0].step_ms, 9, 1e-9);
}

TEST(Search, RefusesOnlyTheCulpritOfASilentCrash) {
  const Tuning tuning = search_with(kMixed, [](const TrialRequest& request, TrialRun& run) {
    if (request.apply.has(kAmp)) run.end = TrialRun::End::kCrashed;
  });
  ASSERT_EQ(tuning.refused.size(), 1);
  EXPECT_EQ(tuning.refused[0].id, "amp");
  EXPECT_TRUE(has(tuning.trials[tuning.best].apply, "cuda-graphs"));
}

TEST(Search, NeverRecommendsASlowerOrAWrongTrial) {
  const auto slower = [](const TrialRequest& request, TrialRun& run) {
    run.notes.step_ms = 6 + request.apply.size();
  };
  const auto wrong = [](const TrialRequest& request, TrialRun& run) {
    if (!request.apply.empty()) run.notes.results.losses[1] = NAN;
  };
  EXPECT_EQ(search_with(kMixed, slower).best, 0);
  EXPECT_EQ(search_with(kMixed, wrong).best, 0);
}

TEST(Search, LosesNoGoodTrialToALaterFailure) {
  const std::vector<Trouble> failures{
      [](auto&, TrialRun& run) { run.notes.results.weights[0].values[0] = 7; },
      [](auto&, TrialRun& run) { run.end = TrialRun::End::kCrashed; },
      [](auto&, TrialRun& run) { run.end = TrialRun::End::kOutOfTime; },
      [](auto&, TrialRun& run) { run.end = TrialRun::End::kInterrupted; },
      [](auto&, auto&) { throw Error("the disk is full"); },
  };
  for (const Trouble& fail : failures) {
    int starts = 0;
    const Tuning tuning = search_with(kMixed, [&](const TrialRequest& request, TrialRun& run) {
      if (++starts > 2) fail(request, run);
    });
    EXPECT_EQ(tuning.best, 1);
  }
}

TEST(Search, NeverAsksAgainForWhatWasDeclined) {
  for (const double step_ms : {3.0, 6.0}) {
    int requests = 0;
    search_with(kMixed, [&](const TrialRequest& request, TrialRun& run) {
      if (!request.apply.empty()) run.notes.step_ms = step_ms;
      requests += static_cast<int>(request.apply.has(kGraphs));
      for (FixEvent& event : run.notes.events) {
        if (event.fix == kGraphs) event.outcome = FixEvent::Outcome::kDeclined;
      }
    });
    EXPECT_EQ(requests, 1);
  }
}

/// Of 200 searches whose starts differ by 7%, with no recording to go by.
struct NoisyOutcomes {
  int kept = 0;
  int covered = 0;
};
NoisyOutcomes under_noise(double gain) {
  std::mt19937 generator(0);  // NOLINT(bugprone-random-generator-seed)
  std::lognormal_distribution<double> noise(0, 0.07);
  NoisyOutcomes tally;
  for (int i = 0; i < 200; ++i) {
    const Tuning tuning = search_with({.max_trials = 2}, [&](auto& request, TrialRun& run) {
      run.recording = "";
      run.notes.step_ms = (request.apply.empty() ? gain : 1) * noise(generator);
    });
    if (tuning.best == 0) continue;
    ++tally.kept;
    tally.covered +=
        static_cast<int>(tuning.speedup_range.low < gain && gain < tuning.speedup_range.high);
  }
  return tally;
}

TEST(Search, SeldomTakesNoiseForAGainAndFindsARealOne) {
  EXPECT_LE(under_noise(1).kept, 20);
  const NoisyOutcomes real = under_noise(1.25);
  EXPECT_GE(real.kept, 180);
  EXPECT_GE(real.covered, 0.85 * real.kept);
}

TEST(Search, GivesEachFixItsShareAndDropsOneThatHasNone) {
  const Tuning tuning =
      search_with({.max_trials = 10}, [](const TrialRequest& request, TrialRun& run) {
        run.notes.step_ms = 6 * (request.apply.has(kGraphs) ? 0.25 : 1) *
                            (request.apply.has(&fixes::compile::kFix) ? 0.5 : 1);
      });
  ASSERT_EQ(tuning.trials[tuning.best].apply, (Ids{"compile", "cuda-graphs"}));
  for (const FixShare& fix : tuning.shares) {
    EXPECT_TRUE(fix.is_measured);
    EXPECT_NEAR(fix.share.value(), fix.id == "compile" ? 1.0 / 3 : 2.0 / 3, 1e-9);
  }
}

TEST(Search, ForEnergyRefusesWhatIsFasterButHungrier) {
  const auto hungry = [](const TrialRequest& request, TrialRun& run) {
    run.power_w = (request.apply.empty() ? 3000 : 4000) / *run.notes.step_ms;
  };
  EXPECT_EQ(search_with({.goal = Goal::kEnergy}, hungry).best, 0);
  EXPECT_NE(search_with({.goal = Goal::kTime}, hungry).best, 0);
}

TEST(TrialPredictor, CountsOnNoFixThatItsApplierWouldDecline) {
  // This job checkpoints by hand, where the applier knows only Transformers' switch.
  const auto predictor =
      TrialPredictor::open(RIDGELINE_ROOT "tests/fixtures/recording-format-1-account.json.zst");
  const FixSet best = predictor->best_of(FixSet::applicable());
  EXPECT_TRUE(best.has(kGraphs));
  EXPECT_FALSE(best.has(&fixes::no_checkpointing::kFix));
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
