#pragma once

#include <optional>
#include <string>
#include <vector>

namespace ridgeline {

struct MemoryUse {
  double weights_mib = 0;
  double gradients_mib = 0;
  double optimizer_mib = 0;
  double activations_mib = 0;
  double kv_cache_mib = 0;
  double other_mib = 0;
  double fragmentation_mib = 0;  // reserved but free, and so not in the total

  double total_mib() const {
    return weights_mib + gradients_mib + optimizer_mib + activations_mib + kv_cache_mib + other_mib;
  }
};

/// Tensors of one size from one place.
struct LargeTensor {
  std::string op;
  std::string source;
  double each_mib = 0;
  double count = 1;
};

struct MemoryReport {
  std::optional<double> peak_mib;
  std::string basis;  // "allocator", "peak" or "estimate"; empty if nothing is known
  std::optional<MemoryUse> at_peak;
  std::vector<MemoryUse> curve;
  std::vector<LargeTensor> largest;
};

struct MemoryRemedy {
  std::string id;
  double peak_mib = 0;
  std::string cost;
  std::string how;
};

struct OutOfMemory {
  std::string phase;
  std::string source;
  double requested_mib = 0;
  double capacity_mib = 0;
  double needed_mib = 0;
  MemoryUse held;
  std::vector<LargeTensor> largest;
  std::vector<MemoryRemedy> remedies;  // cheapest first
};

}  // namespace ridgeline
