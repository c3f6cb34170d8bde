#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "job/job.h"

namespace ridgeline {

/// What may be done, together, to a job that does not fit.
struct MemoryChange {
  bool fuses_optimizer = false;
  bool checkpoints = false;
  bool uses_bf16 = false;
  bool uses_int4 = false;
  double parts = 1;  // of the batch, one after another
  double gpus = 1;   // that share the weights and their state
};

/// A job that does not fit, whether it was simulated or has died.
struct MemoryProblem {
  struct Fit {
    double peak_mib = 0;
    std::optional<double> step_ms;
  };

  bool trains = false;
  double batch = 1;
  /// Nothing if the change does not apply to the job, or leaves it too large.
  std::function<std::optional<Fit>(const MemoryChange&)> try_change;
};

/// The fewest changes that fit, cheapest first. Those that keep the job's precision come first.
std::vector<MemoryRemedy> find_remedies(const MemoryProblem& problem);

// These rewrite a job whose memory and GPU are known, and refer to it.

MemoryProblem memory_problem_of(const Job& job, double batch);
/// 0 if not even one sample fits.
double largest_batch(const Job& job, double batch);

}  // namespace ridgeline
