#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "job/memory/memory_model.h"
#include "job/ops/accesses.h"
#include "job/program/program.h"
#include "machine/cost/machine.h"

namespace ridgeline {

/// What a job's source says beyond its program, and what it cannot say.
struct JobFacts {
  std::string_view path;
  bool is_recorded = false;  // rather than built from a description
  bool is_pytorch = true;
  bool has_shapes = true;
  bool has_borrowed_shapes = false;  // a graph's kernels took theirs from other ops

  // Why its idle time may mean nothing.
  bool is_one_step = false;
  bool lacks_steady_state = false;  // too few kernels, or steps too unlike, to have warmed up
  bool misses_kernels = false;
  bool misses_launches = false;

  /// Some of the job's ranks were not given. A collective's time holds its wait for them, which
  /// cannot be told from its transfer, so no saving may be predicted from that time.
  bool misses_ranks = false;

  bool has_models = false;  // every op's module is known, as the hooks would find it
  bool has_array_dataset = false;
  bool has_iterable_dataset = false;
  double cores = 0;  // that the job may use; 0 if unknown
  bool searches_convolutions = false;
  std::optional<double> power_w;
  std::span<const OpAccesses> accesses;
};

/// One step of a job on one machine, wherever it came from. Every question is a rewrite of a copy,
/// and then a replay. It refers to the text of its source.
struct Job {
  Program program;
  Machine machine;
  std::shared_ptr<const MemoryModel> memory = std::make_shared<MemoryModel>();
  JobFacts facts;

  /// At the peak, for the program as it is now.
  std::optional<MemoryUse> memory_use() const { return memory->predict(program); }
};

}  // namespace ridgeline
