#include "report/ranks/hang_judge.h"

#include <limits>

#include "base/lists.h"
#include "decode/timeline/python_stack.h"

namespace ridgeline {
namespace {

// In multiples of the patience.
constexpr double kCertain = 0.5;
constexpr double kAlone = 1.5;  // with nobody waiting for it
constexpr double kInOneCall = 3;
constexpr double kAtWork = 15;

constexpr double kBeyondLongestStep = 2;
constexpr double kMinStandstillS = 3;

const RankState* find_rank(const std::vector<RankState>& states, int rank) {
  const auto found = std::ranges::lower_bound(states, rank, {}, &RankState::rank);
  return found != states.end() && found->rank == rank ? &*found : nullptr;
}

double patience_for(const RankState& state, RankFault fault, bool is_alone) {
  using enum RankState::Condition;
  // It may have issued a collective early, and be doing something else meanwhile.
  if (fault == RankFault::kDeadlock && (state.is_moving || state.moves_data)) return kAtWork;
  if (fault == RankFault::kStuck) return state.is_moving ? kAtWork : kInOneCall;
  if (fault != RankFault::kAbsent || state.has_ended() || state.condition == kStopped)
    return kCertain;
  if (state.condition == kUnreachable) return 1;
  if (state.moves_data || state.evaluates || is_in_long_pause(state.frames) ||
      (is_alone && state.calls_sleep))
    return kAtWork;
  if (state.condition == kBusy) return state.is_moving ? kAtWork : kInOneCall;
  if (state.steps == 0 || (is_alone && state.condition == kHoldsGil)) return kInOneCall;
  return is_alone ? kAlone : 1;
}

/// Many ranks take minutes to connect, and one that has left a group may come to the next.
bool may_yet_join(const RankState& state, const HangBlame::Culprit& culprit) {
  return culprit.awaited.op == kJoiningCall &&
         (culprit.fault == RankFault::kStuck || state.condition == RankState::Condition::kLeft);
}

}  // namespace

const RankState* HangJudge::state_of(int rank) const { return find_rank(states_, rank); }

double HangJudge::still_s() const {
  double least_s = std::numeric_limits<double>::infinity();
  for (const RankState& state : states_) {
    if (blame_.held_at.empty() || blame_.culprits.contains(state.rank) ||
        blame_.held_at.contains(state.rank))
      least_s = std::min(least_s, state.still_s);
  }
  return least_s;
}

double HangJudge::patience_for_culprits_s() const {
  const bool is_alone = blame_.held_at.empty();
  double patience = 0;
  double longest_step_s = 0;
  for (const RankState& state : states_) {
    longest_step_s = std::max(longest_step_s, state.longest_step_s);
    // With no collective to go by, any rank that works may be what the rest wait for.
    if (is_alone && !state.has_ended() && !blame_.culprits.contains(state.rank))
      return std::numeric_limits<double>::infinity();
    const bool is_in_circle = blame_.held_at.contains(state.rank) &&
                              blame_.culprits.begin()->second.fault == RankFault::kDeadlock;
    if (is_in_circle)
      patience = std::max(patience, patience_for(state, RankFault::kDeadlock, false));
  }
  for (const auto& [rank, culprit] : blame_.culprits) {
    const RankState* state = state_of(rank);
    const bool is_open = state == nullptr || may_yet_join(*state, culprit);
    patience =
        std::max(patience, is_open ? kAtWork : patience_for(*state, culprit.fault, is_alone));
  }
  // A pause that the job has come back from before is a habit of its own.
  return std::max(patience * patience_s_,
                  patience > kCertain ? kBeyondLongestStep * longest_step_s : 0);
}

bool HangJudge::has_moved_on(const std::vector<RankState>& now) const {
  using enum RankState::Condition;
  const auto went_on = [&](int rank) {
    const RankState* before = state_of(rank);
    const RankState* after = find_rank(now, rank);
    if (before == nullptr || after == nullptr) return true;
    if (after->pid != before->pid) return true;
    if (after->condition == kCutOff) return false;
    return after->condition == kLeft ? before->condition != kLeft
                                     : after->progress != before->progress;
  };
  return std::ranges::all_of(blame_.culprits,
                             [&](const auto& culprit) {
                               return went_on(culprit.first) ||
                                      blame_.held_at.contains(culprit.first);
                             }) &&
         std::ranges::all_of(blame_.held_at, [&](const auto& held) { return went_on(held.first); });
}

void HangJudge::forget() {
  blame_ = {};
  is_hang_ = false;
}

/// The standstill has ended badly, so there is no more to wait for.
void HangJudge::judge_ending(const std::vector<RankState>& now, bool was_ended) {
  const bool has_timed_out = !was_ended && any_in(now, [&](const RankState& state) {
    return state.condition == RankState::Condition::kCutOff && blame_.held_at.contains(state.rank);
  });
  const double least_s = blame_.held_at.empty() ? patience_s_ : kCertain * patience_s_;
  is_hang_ |=
      has_timed_out || (still_s() >= least_s && patience_for_culprits_s() < kAtWork * patience_s_);
}

void HangJudge::look(std::vector<RankState> states, bool is_last, bool was_ended) {
  using enum RankState::Condition;
  std::ranges::sort(states, {}, &RankState::rank);
  const bool has_restarted = any_in(states_, [&](const RankState& before) {
    const RankState* now = find_rank(states, before.rank);
    return now != nullptr && now->pid != before.pid && before.world_size > 1;
  });
  if (has_restarted && is_hang_) before_restart_ = states_;
  if (has_restarted || has_moved_on(states)) forget();
  if (!blame_.culprits.empty() && (is_hang_ || still_s() >= kMinStandstillS)) {
    const bool has_waiter_gone = any_in(blame_.held_at, [&](const auto& held) {
      const RankState* now = find_rank(states, held.first);
      return now != nullptr && now->has_ended();
    });
    // What is seen from here on is only the wreckage.
    if (has_waiter_gone || is_last) return judge_ending(states, was_ended);
  }

  HangBlame blame = blame_for_standstill(states);
  const auto is_absent_now = [&](const auto& culprit) {
    const RankState* now = find_rank(states, culprit.first);
    return !blame.culprits.contains(culprit.first) ||
           (now != nullptr && now->has_ended() && state_of(culprit.first) != nullptr &&
            !state_of(culprit.first)->has_ended());
  };
  if (is_hang_ && any_in(blame_.culprits, is_absent_now)) return;
  states_ = std::move(states);
  blame_ = std::move(blame);
  if (blame_.culprits.empty()) return;
  const bool is_cut_off = any_in(states_, [](auto& state) { return state.condition == kCutOff; });
  if (!is_cut_off) {
    is_hang_ |= still_s() >= patience_for_culprits_s();
    return;
  }
  // Gloo does not wait for a rank that has gone. An exception there speaks for itself.
  const bool has_gone = std::ranges::all_of(blame_.culprits, [&](const auto& culprit) {
    const RankState* state = state_of(culprit.first);
    return state != nullptr && (state->condition == kDead || state->condition == kLeft) &&
           culprit.second.fault == RankFault::kAbsent;
  });
  is_hang_ |= has_gone && !was_ended;
}

}  // namespace ridgeline
