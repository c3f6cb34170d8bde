#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>

#include "ridgeline/results/whatif.h"

namespace ridgeline {

/// The user's prices for an hour, by GPU.
class Prices {
 public:
  /// Each is "GPU=X", or a file with such lines and comments. Throws `Error`, also for two prices
  /// for one GPU.
  explicit Prices(std::span<const std::string> entries);
  std::optional<double> of(const std::string& gpu) const;
  void charge(Outcome& step) const;

 private:
  std::map<std::string, double> by_gpu_;
};

}  // namespace ridgeline
