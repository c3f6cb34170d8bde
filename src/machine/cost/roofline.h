#pragma once

#include <algorithm>

#include "job/ops/work.h"
#include "ridgeline/gpu.h"

namespace ridgeline {

/// The least time that some work can take on a GPU, by each of its two roofs.
struct Roof {
  double compute_ns = 0;
  double memory_ns = 0;

  double time_ns() const { return std::max(compute_ns, memory_ns); }
};

/// The peak rate for this work: the tensor cores' if it is a matmul in a type that they take.
double peak_flop_per_ns(const Work& work, const Gpu& gpu);

/// With every byte crossing the memory bus.
Roof roof_of(const Work& work, const Gpu& gpu);

/// With as many bytes as the cache holds served by it.
Roof cached_roof_of(const Work& work, const Gpu& gpu);

}  // namespace ridgeline
