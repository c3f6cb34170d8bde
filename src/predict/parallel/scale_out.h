#pragma once

// Rewrites one GPU's job for more GPUs, at the costs that schedule.h gives.

#include "job/job.h"
#include "machine/cost/engines.h"
#include "predict/parallel/layout.h"

namespace ridgeline {

/// As `Exchange::group`, of the reductions that `split_tensors` adds.
inline constexpr uint32_t kTensorGroup = 1;

/// The engine that a job's collectives are taken to be run by: vLLM for a server, and otherwise
/// PyTorch's own DDP and FSDP.
Platform platform_of(const Job& job, const Cluster& cluster);

/// Gives one GPU its share of a recorded transformer's layers, and adds their reductions. Throws
/// `Error`.
void split_tensors(Program& program, const Layout& layout, const Platform& platform);

/// Adds the pipeline and data parallelism to a job whose tensors are split already, and which needs
/// `memory` alone. Returns what the fullest GPU then needs, if that can be told. Throws `Error`.
std::optional<MemoryUse> scale_out(Job& job, double layers, const MemoryUse& memory,
                                   const Layout& layout, const Platform& platform);

/// For a job that was never run, and has collectives of its own: adds what they cost the kernels
/// beside them, and the wait for the slowest of so many GPUs. A recording holds both already.
void add_unrecorded_waits(Program& program, const Machine& machine, double gpus);

}  // namespace ridgeline
