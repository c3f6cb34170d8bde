#pragma once

#include <optional>
#include <string>

#include "report/kernel_rules/utilisation.h"

// One function for each fault. Each says what would still keep the GPU busy once it is fixed.
namespace ridgeline {

struct Fault {
  double saving = 0;
  std::string evidence;
};

// In launch_rules.cpp. These work from a timeline too.
std::optional<Fault> block_size(const KernelUtilisation& load);
std::optional<Fault> small_grid(const KernelUtilisation& load);
std::optional<Fault> tail(const KernelUtilisation& load);
std::optional<Fault> low_occupancy(const KernelUtilisation& load);

// In memory_rules.cpp.
std::optional<Fault> atomics(const KernelUtilisation& load);
std::optional<Fault> spills(const KernelUtilisation& load);
std::optional<Fault> uncoalesced(const KernelUtilisation& load);
std::optional<Fault> bank_conflicts(const KernelUtilisation& load);
std::optional<Fault> no_reuse(const KernelUtilisation& load);

// In arithmetic_rules.cpp.
std::optional<Fault> fp64(const KernelUtilisation& load);
std::optional<Fault> divergence(const KernelUtilisation& load);
std::optional<Fault> half_without_tensor_cores(const KernelUtilisation& load);
std::optional<Fault> fp32_without_tensor_cores(const KernelUtilisation& load);

}  // namespace ridgeline
