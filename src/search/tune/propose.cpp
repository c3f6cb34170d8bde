// Which start of the job comes next.

#include <numeric>

#include "base/lists.h"
#include "search/tune/applicable.h"
#include "search/tune/state.h"

namespace ridgeline {
namespace {

constexpr double kWorthTrying = 0.05;
constexpr double kSureToPay = 0.1;  // by prediction alone
constexpr double kCompilingS = 60;

using MaybeProposal = std::optional<Proposal>;

bool is_new(const SearchState& state, FixSet fixes) {
  return !any_in(state.trials, [&](const TrialRecord& trial) {
    return trial.asked == fixes || trial.applied == fixes;
  });
}

FixSet open_fixes(const SearchState& state) {
  FixSet open = allowed_fixes(state.settings, state.settings.precision);
  for (const Ruling& ruling : state.blame.rulings) open = open - ruling.fix;
  return open;
}

double usual_start_s(const SearchState& state) {
  return (state.settings.budget_s - state.left_s) / static_cast<double>(state.starts);
}

/// The leader's fixes and more, as the leader's recording or the untouched job's suggests.
MaybeProposal with_more(const SearchState& state, FixSet open) {
  const TrialRecord& leader = state.leading();
  const TrialPredictor* first = state.first_predictor.get();
  const FixSet kept = leader.applied;
  std::vector<Proposal> proposals;
  const auto add = [&](FixSet more, const Forecast& forecast) {
    if (forecast.step_ms <= leader.step_ms() * (1 - kWorthTrying))
      proposals.push_back({{kept + more}, forecast});
  };
  const auto add_by_first = [&](FixSet more) {
    add(more, *forecast_from(state, leader, kept + more));
  };
  const FixSet best = first != nullptr ? first->best_of(open) : FixSet();
  // Remove one suspect at a time, so that a trial that passes identifies it.
  if (const FixSet last = state.trials.back().applied;
      first != nullptr && !state.blame.suspects.empty())
    add_by_first(last - (last - open) + best);
  if (const TrialPredictor* own = state.leader_predictor.get()) {
    const FixSet more = own->best_of(open - kept);
    add(more, own->predict(more).scaled(leader.step_ms() / own->predict({}).step_ms));
  }
  if (first != nullptr) add_by_first(best);
  proposals.push_back({{kept + (first != nullptr ? first->unknown_of(open) : open)}});
  for (const Proposal& proposal : proposals) {
    if (is_new(state, proposal.request.apply)) return proposal;
  }
  return std::nullopt;
}

/// The leader without one of its fixes: the one that is predicted to matter least.
MaybeProposal with_one_fewer(const SearchState& state, FixSet candidates) {
  const TrialRecord& leader = state.leading();
  MaybeProposal least;
  for (const Fix* fix : (candidates - state.untouched().applied).fixes()) {
    if (!is_new(state, leader.applied - fix)) continue;
    const std::optional<Forecast> forecast = forecast_from(state, leader, leader.applied - fix);
    if (!least || (forecast && forecast->step_ms < least->forecast->step_ms))
      least = {{leader.applied - fix}, forecast};
  }
  return least;
}

/// A fix that changes numerics must be sure to pay. And if the leader gained under half of what
/// was predicted, one of its fixes may be doing harm.
MaybeProposal without_doubtful(const SearchState& state) {
  const TrialRecord& leader = state.leading();
  MaybeProposal fewer = with_one_fewer(state, leader.applied.where(&Fix::changes_numerics));
  if (fewer && (!fewer->forecast || fewer->forecast->step_ms < leader.step_ms() * (1 + kSureToPay)))
    return fewer;
  const std::optional<Forecast>& hoped = leader.result.predicted;
  if (!hoped || leader.step_ms() < std::midpoint(hoped->step_ms, state.untouched().step_ms()))
    return std::nullopt;
  fewer = with_one_fewer(state, likeliest_culprit(leader.applied, leader));
  const bool may_be_faster =
      fewer && fewer->forecast && fewer->forecast->step_ms_range.low < leader.step_ms();
  return may_be_faster ? fewer : std::nullopt;
}

MaybeProposal new_trial(const SearchState& state, double spare_s) {
  const FixSet open = open_fixes(state);
  if (MaybeProposal quick = with_more(state, open - open.with(Trait::kSlowToStart))) return quick;
  if (MaybeProposal fewer = without_doubtful(state)) return fewer;
  return spare_s > usual_start_s(state) + kCompilingS ? with_more(state, open) : std::nullopt;
}

/// A pause comes every so many steps, so a faster trial meets pauses that the untouched job did
/// not.
double steps_to_time_untouched(const SearchState& state) {
  constexpr double kWeightyPause = 0.1;
  constexpr double kMaxTimedS = 40;
  const TrialRecord& untouched = state.untouched();
  const TrialNotes& own = untouched.run.notes;
  const TrialNotes& leaders = state.leading().run.notes;
  if (untouched.min_steps > 0) return untouched.min_steps;
  const double timed_s = leaders.last_step * untouched.step_ms() / 1e3;
  const bool is_needed = std::max(leaders.pause_share, own.pause_share) >= kWeightyPause &&
                         leaders.last_step > own.last_step;
  return is_needed && timed_s < std::min(kMaxTimedS, state.left_s - untouched.run.seconds)
             ? leaders.last_step
             : 0;
}

}  // namespace

FixSet allowed_fixes(const TuneSettings& settings, PrecisionLevel precision) {
  FixSet allowed = FixSet::applicable().where(
      [&](const Fix* fix) { return fix->rules().precision <= precision && !fix->trades_time(); });
  for (const FixChoice& skipped : choose_fixes(applicable_choices(settings.skip)))
    allowed = allowed - skipped.fix;
  return allowed;
}

std::optional<Forecast> forecast_from(const SearchState& state, const TrialRecord& trial,
                                      FixSet fixes) {
  const TrialPredictor* first = state.first_predictor.get();
  if (first == nullptr) return std::nullopt;
  return first->predict(fixes).scaled(trial.step_ms() / first->predict(trial.applied).step_ms);
}

std::variant<Proposal, Tuning::End> propose(const SearchState& state) {
  // A gain counts only beside a later timing of the untouched job, so time is kept for that.
  const double spare_s =
      state.left_s - (state.leader == 0 ? 0 : 1.2 * state.untouched().run.seconds);
  const bool has_trials = state.trials.size() < state.settings.max_trials;
  MaybeProposal trial = new_trial(state, spare_s);
  if (trial && has_trials && spare_s > state.untouched().run.seconds / 2) {
    trial->request.max_s = spare_s;
    return *trial;
  }
  if (const std::optional<size_t> again = next_to_time(state)) {
    return Proposal{{.apply = state.trials[*again].applied,
                     .max_s = state.left_s,
                     .repeats = again,
                     .min_steps = *again == 0 ? steps_to_time_untouched(state) : 0}};
  }
  if (trial) return has_trials ? Tuning::End::kBudget : Tuning::End::kTrials;

  // What is left measures each fix's share, if there is also time to settle a close result.
  trial = with_one_fewer(state, state.leading().applied);
  if (!trial || !has_trials || proven_best(state) != state.leader ||
      spare_s < 2 * kMaxStartsOfTrial * usual_start_s(state))
    return Tuning::End::kDone;
  trial->request.max_s = spare_s;
  return *trial;
}

}  // namespace ridgeline
