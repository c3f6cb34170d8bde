// The backward graphs that the job has had, and the plans for those that recur.
#pragma once

#include "backward_plan.h"
#include "bounds.h"

namespace ridgeline::replay {

class BackwardPasses {
 public:
  /// Reading a graph costs a quarter of what a plan saves, so only a few are read while few recur.
  bool is_worth_reading() {
    constexpr uint64_t kPassesBetweenTries = 16;
    return credit_ > 0 || ++passes_unread_ % kPassesBetweenTries == 0;
  }

  void note_unreadable() { credit_ = std::max(credit_ - 1, 0); }

  /// Null if there is none yet.
  const BackwardPlan* plan_for(const Words& words) {
    constexpr int kReadsSavedByPlan = 3;
    const auto known = plans_.find(words);
    credit_ = std::clamp(credit_ + (known == plans_.end() ? -1 : kReadsSavedByPlan), 0, kMaxCredit);
    return known == plans_.end() ? nullptr : &known->second;
  }

  /// Counts a pass that has no plan. By the fourth its ops are owed, in the stretches that will
  /// last. If that one is spoilt, later ones are recorded, ever more seldom.
  bool is_due(const Words& words) {
    if (sightings_.size() > kMaxTapeOps) sightings_.clear();
    const uint64_t count = ++sightings_[WordsHash()(words)];
    return count >= kPassesToPlan && std::has_single_bit(count) && words_ < kMaxPlanWords;
  }

  void add(Words words, BackwardPlan plan) {
    words_ += words.size();
    plans_.emplace(std::move(words), std::move(plan));
    credit_ = kMaxCredit;
  }

 private:
  static constexpr int kMaxCredit = 256;

  std::unordered_map<Words, BackwardPlan, WordsHash> plans_;
  std::unordered_map<size_t, uint64_t> sightings_;  // by hash, which only decides when to record
  size_t words_ = 0;
  int credit_ = kMaxCredit;
  uint64_t passes_unread_ = 0;
};

}  // namespace ridgeline::replay
