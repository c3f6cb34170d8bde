#pragma once

#include <array>
#include <optional>
#include <vector>

#include "job/program/program.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

inline constexpr std::array kMemoryUses{&MemoryUse::weights_mib,   &MemoryUse::gradients_mib,
                                        &MemoryUse::optimizer_mib, &MemoryUse::activations_mib,
                                        &MemoryUse::kv_cache_mib,  &MemoryUse::other_mib};

/// What is live through a step.
struct Footprint {
  MemoryUse peak;
  std::vector<MemoryUse> curve;      // at even places in the step, each the highest near it
  std::vector<LargeTensor> largest;  // at the peak
  double tied_mib = 0;      // tables as large as the head, which are taken to share its weights
  double resident_mib = 0;  // what outlasts the step
  bool is_recorded = false;
  double results_mib = 0;  // the batch and what the model returned, which a script tends to keep
  std::vector<std::pair<size_t, double>> activations_by_op;  // at the peak: its place, and MiB
};

/// From the ops' shapes. A tensor is taken to be read by the next ops that read its size, and to
/// stay for the backward pass if such an op keeps its input.
Footprint estimate_footprint(const Program& program);
bool has_enough_shapes(const Program& program);

/// Keeps the highest of each run of points, up to a number that a page can draw.
std::vector<MemoryUse> thinned(const std::vector<MemoryUse>& points);
/// Adds up tensors of one size from one place, and keeps the largest few.
std::vector<LargeTensor> largest_of(const std::vector<LargeTensor>& tensors);

}  // namespace ridgeline
