#pragma once

#include "changes/scale_out.h"
#include "memory/footprint.h"

namespace ridgeline {

/// A job's memory as it is, and after a rewrite. As with time, a measured peak is moved by the
/// change in the estimate, so that what the estimate misses cancels.
class MemoryModel {
 public:
  MemoryModel(const Workload& workload, const Program& program);

  /// "allocator" with its events, "peak" if only that was measured, "estimate", or empty if nothing
  /// is known.
  std::string basis() const;
  const std::optional<Footprint>& footprint() const { return footprint_; }
  std::optional<MemoryUse> predict(const Program& changed) const;

 private:
  std::optional<Footprint> estimate(const Program& program) const;
  void calibrate(double peak_mib);
  /// What is held between steps does not follow the batch. The rest of the peak does.
  void calibrate(const Recording& recording, double peak_mib, bool has_cache);

  const Workload& workload_;
  std::optional<Footprint> estimate_;
  std::optional<Footprint> footprint_;
  bool has_own_tables_ = false;
  double activation_scale_ = 1;
  double unexplained_mib_ = 0;
  double loading_peak_per_weight_ = 0;  // if the peak came before the first step
};

MemoryUse use_of(const TransformerMemory& memory);
/// A stage has its share of the layers, and as many microbatches under way as there are stages.
MemoryUse on_one_gpu(MemoryUse use, const Layout& layout);
/// With room for the CUDA context, and for the blocks that the allocator cannot reuse.
bool fits(const MemoryUse& use, const Gpu& gpu);

}  // namespace ridgeline
