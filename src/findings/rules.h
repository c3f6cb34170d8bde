#pragma once

#include <optional>
#include <string>

#include "findings/load.h"

// One function for each fault. Each says what would still keep the GPU busy once it is cured.
namespace ridgeline {

struct Fault {
  double saving = 0;
  std::string evidence;
};
using Suspicion = std::optional<Fault>;

// In launch_rules.cpp. These work from a timeline too.
Suspicion block_size(const Load& load);
Suspicion small_grid(const Load& load);
Suspicion tail(const Load& load);
Suspicion low_occupancy(const Load& load);

// In memory_rules.cpp.
Suspicion atomics(const Load& load);
Suspicion spills(const Load& load);
Suspicion uncoalesced(const Load& load);
Suspicion bank_conflicts(const Load& load);
Suspicion no_reuse(const Load& load);

// In arithmetic_rules.cpp.
Suspicion fp64(const Load& load);
Suspicion divergence(const Load& load);
Suspicion half_without_tensor_cores(const Load& load);
Suspicion fp32_without_tensor_cores(const Load& load);

}  // namespace ridgeline
