#pragma once

// How far two starts of one job differ. A few starts say little of their own spread. So it is
// pooled over all versions of the job, with the usual drift of such a job counted as two more
// degrees of freedom: a moderated t-test, on logarithms.

#include <span>

#include "ridgeline/results/common.h"

namespace ridgeline {

/// The usual standard deviation between starts, of the logarithm of a step. `host_boundness` is
/// from 0, if the GPU alone sets the step, to 1.
double drift_between_starts(double host_boundness);

double geometric_mean(std::span<const double> values);

class StartNoise {
 public:
  enum class Confidence : uint8_t { k90, k95 };

  explicit StartNoise(double usual_drift);

  /// The timings of one version, one for each start.
  void learn(std::span<const double> timings);
  /// By what factor `after` is the smaller.
  Range gain(std::span<const double> before, std::span<const double> after,
             Confidence confidence) const;

 private:
  size_t freedom_;
  double squares_;
};

}  // namespace ridgeline
