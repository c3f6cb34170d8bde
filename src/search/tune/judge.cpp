// What a trial showed, and which fix answers for it.

#include <fmt/core.h>

#include <cmath>

#include "base/lists.h"
#include "base/text.h"
#include "base/units.h"
#include "search/tune/numerics.h"
#include "search/tune/state.h"

namespace ridgeline {
namespace {

using Result = Trial::Outcome;

/// An error's message is the job's own text, which may hold a secret. Its type cannot.
std::string describe_crash(const TrialRun& run) {
  const std::string type = run.error.substr(0, run.error.find(": "));
  const bool is_type = type.ends_with("Error") && !contains(type, " ");
  return fmt::format("the job failed{}; see {}", is_type ? " with " + type : "", run.log);
}

std::string describe_failure(const NumericsCheck& check) {
  if (!std::isfinite(check.difference))
    return fmt::format("its {} are unlike the untouched job's", name_of(check.quantity));
  return fmt::format("its {} differ by {}, where {} is allowed", name_of(check.quantity),
                     format_percent(check.difference), format_percent(check.tolerance));
}

bool points_to(const TrialRecord& trial, const Fix& fix) {
  if (trial.result.outcome == Result::kWrongResults) {
    const bool has_bad_batches = any_in(trial.result.checks, [](const NumericsCheck& check) {
      return check.quantity == Quantity::kBatches && !check.passes();
    });
    return has_bad_batches ? fix.rules().trait == Trait::kChangesBatches : fix.changes_numerics();
  }
  const std::string error = lower_case(trial.run.error);
  return any_in(split(fix.rules().crash_clues, '|'),
                [&](std::string_view clue) { return !clue.empty() && contains(error, clue); });
}

/// What an applier has declined, it would decline again. But a fix of the input may go unused only
/// because another took its loader, and that one may yet be refused.
void rule_on_events(const TrialRecord& trial, Blame& blame) {
  const bool may_free_loader = trial.result.outcome != Result::kFaster &&
                               !trial.applied.with(Trait::kChangesBatches).empty();
  for (const FixEvent& event : trial.run.notes.events) {
    using Outcome = FixEvent::Outcome;
    if (event.outcome == Outcome::kApplied) continue;
    if (event.outcome == Outcome::kFailed) {
      blame.rulings.push_back({event.fix, Ruling::Kind::kRefused, event.text, event.place()});
    } else if (event.outcome == Outcome::kDeclined || !may_free_loader ||
               event.fix->rules().trait != Trait::kChangesBatches) {
      blame.rulings.push_back({event.fix, Ruling::Kind::kDeclined, event.text});
    }
  }
}

/// A passing trial identifies the cause only if nothing else was left out, as amp is where it needs
/// graphs to pay. Otherwise the other suspect takes its turn.
void settle_suspicion(const TrialRecord& passed, Blame& blame) {
  std::optional<Ruling> last;
  FixSet others = std::exchange(blame.suspects, {}) - passed.asked;
  std::erase_if(blame.rulings, [&](const Ruling& ruling) {
    others = others - ruling.fix;
    if (ruling.kind == Ruling::Kind::kSuspected) last = ruling;
    return ruling.kind == Ruling::Kind::kSuspected;
  });
  if (!last) return;
  blame.suspects = others;
  if (others.empty())
    last->kind = Ruling::Kind::kRefused;
  else
    last->fix = likeliest_culprit(others, passed);
  blame.rulings.push_back(*last);
}

void suspect_new_fixes(const TrialRecord& leader, const TrialRecord& trial, Blame& blame) {
  const FixSet added = trial.applied - leader.applied;
  // After a crash, one that had not yet been applied is a suspect only if there is no other.
  const FixSet in_force = trial.run.notes.applied() - leader.applied;
  const FixSet suspects = in_force.empty() ? added : in_force;
  if (suspects.empty()) return;
  const bool is_certain = added.size() == 1;
  blame.rulings.push_back({likeliest_culprit(suspects, trial),
                           is_certain ? Ruling::Kind::kRefused : Ruling::Kind::kSuspected,
                           trial.result.outcome == Result::kNoGain ? "the job was no faster with it"
                                                                   : trial.result.detail});
  if (!is_certain) blame.suspects = suspects;
}

}  // namespace

const Fix* likeliest_culprit(FixSet suspects, const TrialRecord& trial) {
  return std::ranges::max(suspects.fixes(), {}, [&](const Fix* fix) {
    return std::pair(points_to(trial, *fix), fix->rules().risk);
  });
}

Trial judge(const SearchState& state, const TrialRecord& trial) {
  Trial result = trial.result;
  const auto found = [&](Result outcome, std::string detail = "") {
    result.outcome = outcome;
    result.detail = std::move(detail);
    return result;
  };
  const TrialRun& run = trial.run;
  if (run.end == TrialRun::End::kCrashed)
    return found(run.ran_out_of_memory() ? Result::kOutOfMemory : Result::kCrashed,
                 describe_crash(run));
  if (run.end != TrialRun::End::kTimed)
    return found(Result::kUnfinished, run.end == TrialRun::End::kTooShort
                                          ? "the job ended early"
                                          : "its trial was ended before it was timed");

  const Results& expected = state.untouched().run.notes.results;
  if (!start_alike(expected, run.notes.results))
    return found(Result::kUnchecked, "the job started from other weights");
  const FixSet lossy = trial.applied.where(
      [](const Fix* fix) { return fix->rules().precision == PrecisionLevel::kLossy; });
  result.checks = check_numerics(expected, run.notes.results, !lossy.empty());
  if (state.nudged) allow_for_rounding(*state.nudged, result.checks);
  if (result.checks.empty())
    return found(Result::kWrongResults, "the job has no loss or output that can be checked");
  for (const NumericsCheck& check : result.checks) {
    if (!check.passes()) return found(Result::kWrongResults, describe_failure(check));
  }

  const TrialRecord& leader = state.leading();
  if (trial.timings.empty() || trial.applied == leader.applied ||
      state.untouched().applied.has(trial.applied))
    return found(Result::kNoGain);
  // With fewer fixes, it need only be as fast.
  const double bar = leader.applied.has(trial.applied) ? 1 + kMinGain : 1 - kMinGain;
  return found(trial.mean(&TrialTiming::cost) < bar * leader.mean(&TrialTiming::cost)
                   ? Result::kFaster
                   : Result::kNoGain);
}

Blame blame(const SearchState& state, const TrialRecord& trial) {
  Blame after = state.blame;
  if (trial.run.end == TrialRun::End::kTimed) rule_on_events(trial, after);
  if (trial.result.outcome != Result::kFaster) {
    suspect_new_fixes(state.leading(), trial, after);
    return after;
  }
  for (const Fix* dropped : (state.leading().applied - trial.asked).fixes())
    after.rulings.push_back({dropped, Ruling::Kind::kRefused, "the job was as fast without it"});
  settle_suspicion(trial, after);
  return after;
}

}  // namespace ridgeline
