#pragma once

#include <vector>

#include "job/job.h"
#include "machine/simulator/replay.h"
#include "ridgeline/results/places.h"

namespace ridgeline {

/// A step's kernel time, FLOPs and activations, by where its ops come from. It refers to the job.
class GpuPlaces {
 public:
  GpuPlaces(const Job& job, const Replay& replay);

  /// Each with its children and its backward ops. A parent comes before its children, and the
  /// costliest of those first.
  std::vector<ModuleRow> by_module() const;
  /// Costliest first.
  std::vector<SourceRow> by_source() const;
  GpuShare in_pass(Pass pass) const;

 private:
  const std::vector<Op>& ops_;
  std::vector<GpuShare> shares_;  // one for each op
};

}  // namespace ridgeline
