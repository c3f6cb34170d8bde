#pragma once

#include <functional>
#include <optional>

namespace ridgeline {

struct TriedBatch {
  double batch = 0;  // 0 if none fits
  double peak_mib = 0;
  bool fits = false;
};

struct BatchProblem {
  TriedBatch given;
  double weights_mib = 0;
  double room_mib = 0;
  double max_batch = 0;  // that may be tried
  /// Nothing if the job does not run with that batch.
  std::function<std::optional<TriedBatch>(double batch)> try_batch;
};

struct LargestBatch {
  TriedBatch tried;
  bool may_fit_more = false;
};

/// The largest batch that was tried and fits, within 5% of the largest that would. Nothing if the
/// job runs with no other batch.
///
/// The peak is the highest of several moments, each of which grows in a straight line with the
/// batch, so it is convex. The line through two tries on one side of the room therefore meets the
/// room at or past the answer. With peaks of 20 and 46 at batches of 4 and 56, and room for 75, the
/// next try is 113. If that fits, the search is over.
std::optional<LargestBatch> find_largest_batch(const BatchProblem& problem);

}  // namespace ridgeline
