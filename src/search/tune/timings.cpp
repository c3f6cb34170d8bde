// Whether a gain is beyond the noise. Two starts of one job differ far more than the steps within
// a start do, so each start is one sample, and two trials that are close are started in turn.

#include <cmath>

#include "base/lists.h"
#include "search/tune/start_noise.h"
#include "search/tune/state.h"

namespace ridgeline {
namespace {

double usual_drift(const SearchState& state) {
  const auto host_share = [](const std::shared_ptr<const TrialPredictor>& predictor) {
    return predictor ? predictor->host_boundness() : 1;
  };
  return drift_between_starts(
      std::max(host_share(state.first_predictor), host_share(state.leader_predictor)));
}

bool beats(const SearchState& state, size_t trial, size_t rival) {
  return gain_interval(state, state.trials[rival], state.trials[trial]).low > 1;
}

/// The best trial with only some of this one's fixes that it does not beat. That one must itself be
/// a gain, or else be the untouched job.
std::optional<size_t> unbeaten_rival(const SearchState& state, size_t trial) {
  const FixSet fixes = state.trials[trial].applied;
  const auto cost = [&](size_t of) { return state.trials[of].mean(&TrialTiming::cost); };
  std::optional<size_t> best;
  for (size_t rival = 0; rival < state.trials.size(); ++rival) {
    const TrialRecord& other = state.trials[rival];
    const bool is_simpler = fixes.has(other.applied) && fixes != other.applied;
    if (rival != 0 && !(is_simpler && other.result.passed() && beats(state, rival, 0))) continue;
    if (!beats(state, trial, rival) && (!best || cost(rival) < cost(*best))) best = rival;
  }
  return best;
}

/// Of the two, the one that has waited longer.
std::optional<size_t> whose_turn(const SearchState& state, size_t a, size_t b) {
  if (state.trials[b].last_start < state.trials[a].last_start) std::swap(a, b);
  for (const size_t place : {a, b}) {
    const TrialRecord& trial = state.trials[place];
    if (trial.starts == kMaxStartsOfTrial) continue;
    // The compiler's cache is warm by now.
    const double needs_s = std::min(trial.run.seconds, 2 * state.untouched().run.seconds);
    return needs_s < state.left_s ? std::optional(place) : std::nullopt;
  }
  return std::nullopt;
}

bool are_interleaved(const TrialRecord& a, const TrialRecord& b) {
  return a.timings.front().start < b.timings.back().start &&
         b.timings.front().start < a.timings.back().start;
}

}  // namespace

double TrialRecord::mean(double TrialTiming::*measure) const {
  const double total =
      sum_over(timings, [&](const TrialTiming& timing) { return std::log(timing.*measure); });
  return std::exp(total / static_cast<double>(timings.size()));
}

Range gain_interval(const SearchState& state, const TrialRecord& before, const TrialRecord& after,
                    double TrialTiming::*measure) {
  const auto values_of = [&](const TrialRecord& trial) {
    std::vector<double> values;
    for (const TrialTiming& timing : trial.timings) values.push_back(timing.*measure);
    return values;
  };
  StartNoise noise(usual_drift(state));
  for (const TrialRecord& trial : state.trials) noise.learn(values_of(trial));
  return noise.gain(values_of(before), values_of(after), StartNoise::Confidence::k90);
}

size_t proven_best(const SearchState& state) {
  size_t best = state.leader;
  while (best != 0) {
    const std::optional<size_t> rival = unbeaten_rival(state, best);
    if (!rival) break;
    best = *rival;
  }
  return best;
}

std::optional<size_t> next_to_time(const SearchState& state) {
  for (size_t best = state.leader; best != 0;) {
    const TrialRecord& trial = state.trials[best];
    if (!are_interleaved(trial, state.untouched())) {
      if (const std::optional<size_t> next = whose_turn(state, best, 0)) return next;
    }
    const std::optional<size_t> rival = unbeaten_rival(state, best);
    if (!rival) break;
    // So few starts could never show a gain that is well under the drift.
    const double gain =
        state.trials[*rival].mean(&TrialTiming::cost) / trial.mean(&TrialTiming::cost);
    if (std::log(gain) > 0.7 * usual_drift(state)) {
      if (const std::optional<size_t> next = whose_turn(state, best, *rival)) return next;
    }
    best = *rival;
  }
  return std::nullopt;
}

}  // namespace ridgeline
