#include "search/tune/answer.h"

#include <cmath>

#include "base/lists.h"
#include "base/numbers.h"

namespace ridgeline {
namespace {

Trial with_timings(const SearchState& state, const TrialRecord& trial) {
  Trial result = trial.result;
  const TrialNotes& notes = trial.run.notes;
  result.apply = trial.applied.words();
  result.log = trial.run.log;
  result.recording = trial.run.recording;
  if (trial.run.end != TrialRun::End::kTimed) return result;
  for (const TrialTiming& timing : trial.timings) result.timings_ms.push_back(timing.step_ms);
  result.step_ms =
      trial.timings.size() > 1 || trial.min_steps > 0 ? trial.step_ms() : notes.step_ms;
  if (notes.batch_size && notes.results.losses.empty()) {
    (notes.results.generates ? result.tokens_per_s : result.items_per_s) =
        1e3 * *notes.batch_size / *result.step_ms;
  }
  result.ttft_ms = notes.ttft_ms;
  if (trial.run.power_w) result.energy_j = *trial.run.power_w * *result.step_ms / 1e3;
  result.start_up_s = std::max(0.0, notes.start_up_s - state.untouched().run.notes.start_up_s);
  return result;
}

/// Fixes interact, so each is weighed by how much longer the step is without it alone.
std::vector<FixShare> shares_of(const SearchState& state, const TrialRecord& best) {
  std::vector<FixShare> shares;
  for (const Fix* fix : (best.applied - state.untouched().applied).fixes()) {
    const FixSet rest = best.applied - fix;
    const auto timed = std::ranges::find_if(state.trials, [&](const TrialRecord& trial) {
      return trial.applied == rest && trial.result.passed() && !trial.timings.empty();
    });
    FixShare& own = shares.emplace_back(FixShare{std::string(fix->id)});
    own.is_measured = timed != state.trials.end();
    if (own.is_measured)
      own.without_ms = timed->step_ms();
    else if (state.first_predictor && state.first_predictor->unknown_of(fix).empty())
      own.without_ms = forecast_from(state, best, rest)->step_ms;
  }
  if (any_in(shares, [](const FixShare& own) { return !own.without_ms; })) return shares;
  const auto weight = [&](const FixShare& own) {
    return std::max(0.0, std::log(*own.without_ms / best.step_ms()));
  };
  const double total = sum_over(shares, weight);
  for (FixShare& own : shares) own.share = share(weight(own), total);
  return shares;
}

std::optional<MixedForecast> forecast_mixed(const SearchState& state, const TrialRecord& best) {
  const TuneSettings& settings = state.settings;
  const TrialPredictor* first = state.first_predictor.get();
  if (settings.precision != PrecisionLevel::kExact || first == nullptr) return std::nullopt;
  const FixSet mixed =
      allowed_fixes(settings, PrecisionLevel::kMixed).where(&Fix::changes_numerics);
  if (!mixed.empty() && first->unknown_of(mixed) == mixed) return std::nullopt;
  const FixSet more = first->best_of(best.applied + mixed) - best.applied;
  const Forecast with = *forecast_from(state, best, best.applied + more);
  const double step_ms = best.step_ms();
  if (with.step_ms < step_ms * (1 - kMinGain)) return MixedForecast{with, more.words()};
  return MixedForecast{{step_ms, {step_ms, step_ms}}};
}

/// Later trials find the compiler's cache warm.
double start_up_s(const SearchState& state, const Tuning& tuning) {
  const FixSet slow = state.trials[tuning.best].applied.with(Trait::kSlowToStart);
  double longest_s = *tuning.trials[tuning.best].start_up_s;
  for (size_t i = 0; i < state.trials.size(); ++i) {
    if (slow - state.trials[i].applied != slow)
      longest_s = std::max(longest_s, tuning.trials[i].start_up_s.value_or(0));
  }
  return longest_s;
}

void list_fixes(const SearchState& state, const TrialRecord& best, Tuning& tuning) {
  for (const FixEvent& event : best.run.notes.events) {
    if (best.applied.has(event.fix))
      tuning.lines.push_back({std::string(event.fix->id), event.text, event.place()});
  }
  FixSet listed = best.applied;
  for (const Ruling& ruling : state.blame.rulings) {
    if (ruling.kind == Ruling::Kind::kDeclined || listed.has(ruling.fix)) continue;
    tuning.refused.push_back({std::string(ruling.fix->id), ruling.reason, ruling.place});
    listed = listed + ruling.fix;
  }
  for (const Fix* fix : (state.leading().applied - listed).fixes())
    tuning.refused.push_back({std::string(fix->id), "its gain was within the timings' noise"});
}

}  // namespace

Tuning answer(const SearchState& state, Tuning::End ended) {
  Tuning tuning{.goal = state.settings.goal,
                .precision = state.settings.precision,
                .best = proven_best(state),
                .ended = ended};
  const TrialRecord& best = state.trials[tuning.best];
  for (const TrialRecord& trial : state.trials) {
    Trial& result = tuning.trials.emplace_back(with_timings(state, trial));
    if (&trial == &best && tuning.best != 0) {
      result.outcome = Trial::Outcome::kFaster;
    } else if (result.outcome == Trial::Outcome::kFaster && ended != Tuning::End::kRunning &&
               &trial > &best) {
      result.outcome = Trial::Outcome::kNoGain;  // its first timing was not borne out
    }
    if (trial.run.notes.pause_step > 0) tuning.pause_step = trial.run.notes.pause_step;
  }
  if (tuning.best != 0)
    tuning.speedup_range = gain_interval(state, state.untouched(), best, &TrialTiming::step_ms);
  list_fixes(state, best, tuning);
  tuning.start_up_s = start_up_s(state, tuning);
  tuning.syncs = best.run.notes.syncs;
  if (ended == Tuning::End::kRunning) return tuning;

  tuning.shares = shares_of(state, best);
  tuning.mixed = forecast_mixed(state, best);
  if (const TrialPredictor* own = state.leader_predictor.get();
      own != nullptr && tuning.best == state.leader && !tuning.syncs.empty()) {
    tuning.without_syncs_ms =
        best.step_ms() * own->predict(&fixes::no_sync::kFix).step_ms / own->predict({}).step_ms;
  }
  return tuning;
}

}  // namespace ridgeline
