#pragma once

#include <array>
#include <string>

#include "job/job.h"
#include "machine/cost/collective.h"
#include "machine/hardware/cluster.h"

namespace ridgeline {

/// How a job is spread over GPUs. Each data-parallel replica runs the program once for each
/// microbatch.
struct Layout {
  enum Axis : uint8_t { kTensor, kData, kPipeline };

  std::array<double, 3> sizes{1, 1, 1};  // by axis
  double microbatches = 1;
  double chunks = 1;  // of the model in each stage, with an interleaved schedule
  bool is_sharded = false;
  Cluster cluster;
  std::array<Axis, 3> order{kTensor, kData, kPipeline};  // from neighbouring GPUs outwards

  double gpus() const { return sizes[kTensor] * sizes[kData] * sizes[kPipeline]; }
  Group group(Axis axis) const;
  double collective_ns(Collective op, double bytes, Axis axis, const Machine& machine) const;
  /// "tensor 8 within a node, data 4 across 4 nodes"
  std::string describe() const;
};

/// Data parallelism takes the GPUs that the other two leave. Throws `Error` if they do not divide.
Layout layout_of(double gpus, double tensor, double pipeline);

/// The orders of the axes that put different groups together.
std::vector<Layout> placements(const Layout& layout);

/// A stage has its share of the layers, and as many microbatches under way as there are stages.
MemoryUse on_one_gpu(MemoryUse use, const Layout& layout);
/// Gives one GPU its share of a recorded transformer's layers, and adds their reductions. Throws
/// `Error`.
void split_tensors(Program& program, const Layout& layout);
/// One of those reductions, which `scale_out` will time.
Op tensor_reduction(const Op& like, double bytes, uint16_t stream);

/// Adds the pipeline and data parallelism to one GPU's program. Throws `Error`.
void scale_out(Program& program, const Layout& layout, const Machine& machine);

}  // namespace ridgeline
