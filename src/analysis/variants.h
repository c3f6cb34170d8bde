#pragma once

#include <map>

#include "analysis/experiment.h"

namespace ridgeline {

/// The user's prices for an hour, by GPU.
class Prices {
 public:
  /// Each is "GPU=X", or a file with such lines. Throws `Error`.
  explicit Prices(std::span<const std::string> entries);
  void charge(StepPrediction& step) const;

 private:
  std::map<std::string, double> by_gpu_;
};

/// The hardware that the flags describe, with any further settings. Throws `Error`.
Hardware hardware_of(const Experiment& experiment, const Changes& changes,
                     std::span<const std::string> more = {});

/// The rows of `--on all`, `--sweep` or `--levers`; none without these.
std::vector<Variant> try_variants(const Experiment& experiment, const Changes& changes,
                                  const Prices& prices);

}  // namespace ridgeline
