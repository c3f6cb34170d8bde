#pragma once

// Rewrites for the features of a GPU that is only a design. The host stays as it is.

#include "job/job.h"
#include "ridgeline/results/whatif.h"

namespace ridgeline {

struct CacheChange {
  CacheUse before;
  CacheUse after;
  bool is_recorded = false;  // rather than inferred from shapes
};

/// Comes after the fixes: the other GPU's cache size and policy, prefetching and compression.
/// `recorded` may be empty.
CacheChange apply_memory_system(Job& job, const Gpu& from, std::span<const OpAccesses> recorded);

/// Comes last: moves matmuls to the GPU's analog or event-driven unit. Returns what that assumes.
std::vector<std::string> offload_matmuls(Job& job);

}  // namespace ridgeline
