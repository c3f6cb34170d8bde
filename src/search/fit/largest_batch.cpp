#include "search/fit/largest_batch.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace ridgeline {
namespace {

constexpr int kMaxTries = 8;
constexpr double kCloseEnough = 1.05;
constexpr double kAim = 0.99;  // of the room, since blocks are rounded up
constexpr double kMaxLeap = 64;

/// The batch at which the line through two tries has this peak.
double batch_at(double peak_mib, const TriedBatch& one, const TriedBatch& other) {
  const double slope = (other.peak_mib - one.peak_mib) / (other.batch - one.batch);
  return slope > 0 ? one.batch + (peak_mib - one.peak_mib) / slope : HUGE_VAL;
}

class BatchSearch {
 public:
  explicit BatchSearch(const BatchProblem& problem) : problem_(problem), limit_(problem.max_batch) {
    add(problem.given);
  }

  std::optional<LargestBatch> run() && {
    int failures = 0;
    for (int tries = 0; tries < kMaxTries && failures < 2 && !is_settled(); ++tries) {
      const double batch = next_batch();
      if (batch <= best().batch) break;
      if (const std::optional<TriedBatch> tried = problem_.try_batch(batch)) {
        add(*tried);
      } else {
        ++failures;
        limit_ = std::floor(std::sqrt(batch * std::max(1.0, best().batch)));
      }
    }
    if (fitting_.size() + too_large_.size() < 2 && failures > 0) return std::nullopt;
    if (fitting_.empty() && !is_settled()) return std::nullopt;
    return LargestBatch{best(), !is_settled()};
  }

 private:
  void add(const TriedBatch& tried) { (tried.fits ? fitting_ : too_large_).push_back(tried); }
  TriedBatch best() const { return fitting_.empty() ? TriedBatch() : fitting_.back(); }

  /// Past it the peak is higher than this.
  double bound_for(double peak_mib) const {
    double bound = too_large_.empty() ? HUGE_VAL : too_large_.back().batch - 1;
    for (const std::vector<TriedBatch>* side : {&fitting_, &too_large_}) {
      if (side->size() > 1)
        bound = std::min(bound, batch_at(peak_mib, side->back(), (*side)[side->size() - 2]));
    }
    return bound;
  }

  bool is_settled() const {
    if (fitting_.empty()) return too_large_.back().batch <= 1;
    return std::floor(bound_for(problem_.room_mib)) <= kCloseEnough * best().batch;
  }

  double next_batch() const {
    const double aim_mib =
        std::max(kAim * problem_.room_mib, (best().peak_mib + problem_.room_mib) / 2);
    const TriedBatch weights{0, problem_.weights_mib};
    double guess = bound_for(aim_mib);
    if (too_large_.empty()) {
      if (fitting_.size() == 1) guess = batch_at(aim_mib, weights, best());
      guess = std::min(guess, kMaxLeap * best().batch);
    } else if (const TriedBatch& least = too_large_.back(); least.peak_mib <= problem_.room_mib) {
      // Its blocks were fragmented, which no line foretells.
      guess =
          std::max((best().batch + least.batch) / 2, least.batch / (kCloseEnough * kCloseEnough));
    } else if (guess >= least.batch - 1) {
      // The peak may be level for long, as it is while it lies in the optimiser.
      const bool is_level = too_large_.size() > 1 || least.peak_mib <= problem_.weights_mib;
      guess = fitting_.empty() && is_level ? 1 : batch_at(aim_mib, weights, least);
      if (!fitting_.empty()) guess = std::max(guess, batch_at(aim_mib, best(), least));
    }
    const double most = too_large_.empty() ? limit_ : std::min(limit_, too_large_.back().batch - 1);
    const double least = std::floor(kCloseEnough * best().batch) + 1;
    return std::min(most, std::max(least, std::floor(guess)));
  }

  const BatchProblem& problem_;
  double limit_;
  std::vector<TriedBatch> fitting_;    // each larger than the one before
  std::vector<TriedBatch> too_large_;  // each smaller
};

}  // namespace

std::optional<LargestBatch> find_largest_batch(const BatchProblem& problem) {
  return BatchSearch(problem).run();
}

}  // namespace ridgeline
