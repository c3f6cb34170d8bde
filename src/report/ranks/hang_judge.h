#pragma once

#include <optional>
#include <vector>

#include "report/ranks/hang.h"

namespace ridgeline {

/// Follows a running job, and tells a hang from a pause. What can never end is a hang after half of
/// the patience. The more a culprit looks to be at work, the longer it is given.
class HangJudge {
 public:
  explicit HangJudge(double patience_s) : patience_s_(patience_s) {}

  /// With all ranks that are known. `is_last` once the job has ended, and `was_ended` if it was
  /// told to from outside.
  void look(std::vector<RankState> states, bool is_last, bool was_ended);

  /// The ranks as they were in the hang that stands, or else in one that a restart ended, or null.
  const std::vector<RankState>* hung() const {
    return is_hang_ ? &states_ : before_restart_.empty() ? nullptr : &before_restart_;
  }

 private:
  const RankState* state_of(int rank) const;
  double still_s() const;
  double patience_for_culprits_s() const;
  bool has_moved_on(const std::vector<RankState>& now) const;
  void forget();
  void judge_ending(const std::vector<RankState>& now, bool was_ended);

  double patience_s_;
  std::vector<RankState> states_;  // by rank, in the standstill that is being followed
  std::vector<RankState> before_restart_;
  HangBlame blame_;
  bool is_hang_ = false;
};

}  // namespace ridgeline
