// Has the engine rest while replay does not pay, as when a job's shapes never recur.
#pragma once

#include <chrono>

#include "stretch.h"

namespace ridgeline::replay {

class Governor {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Governor(bool may_rest) : may_rest_(may_rest) {}

  bool is_resting() const { return is_resting_; }
  uint64_t rests() const { return rests_; }

  /// After each op. It judges one spell of ops at a time.
  void review(const Tally& tally) {
    if (!may_rest_ || tally.all() < spell_end_ops_) return;
    const Clock::time_point now = Clock::now();
    const bool has_paid = savings(tally) > savings(spell_start_);
    const uint64_t reused = reused_ops(tally) - reused_ops(spell_start_);
    // One bad spell after a good one is a new phase of the job, which has yet to be learnt. And a
    // job of many shapes is slow to learn, but has more of its ops replayed in each spell.
    if (!has_paid && !has_paid_ && reused < reused_ + kSpellOps / 20) {
      is_resting_ = true;
      ++rests_;
      wakes_at_ = now + (now - spell_started_at_) * kRestPerWork;
    }
    has_paid_ = has_paid;
    reused_ = reused;
    spell_start_ = tally;
    spell_started_at_ = now;
    spell_end_ops_ = tally.all() + kSpellOps;
  }

  void wake_if_rested() {
    if (!is_resting_ || Clock::now() < wakes_at_) return;
    is_resting_ = false;
    spell_started_at_ = Clock::now();
  }

 private:
  static constexpr uint64_t kSpellOps = 30'000;
  /// A spell that does not pay may take half as long again. This holds the loss to about 1%.
  static constexpr int kRestPerWork = 30;

  static uint64_t reused_ops(const Tally& tally) { return tally.replayed - tally.captured; }

  /// Roughly, in eager launches.
  static double savings(const Tally& tally) {
    const auto count = [](uint64_t number) { return static_cast<double>(number); };
    return 0.8 * count(tally.spared_launches) - 3 * count(tally.launches) -
           2 * count(tally.captured) - 0.5 * count(tally.late) - 0.1 * count(tally.eager);
  }

  bool may_rest_;
  Tally spell_start_;
  uint64_t spell_end_ops_ = kSpellOps;
  Clock::time_point spell_started_at_ = Clock::now();
  Clock::time_point wakes_at_;
  uint64_t reused_ = 0;  // in the last spell, as is the next
  bool has_paid_ = true;
  bool is_resting_ = false;
  uint64_t rests_ = 0;
};

}  // namespace ridgeline::replay
