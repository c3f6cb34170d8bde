#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ridgeline/results/advice_kind.h"
#include "ridgeline/results/memory.h"

namespace ridgeline {

/// What may be done, together, to a job that does not fit.
struct MemoryChange {
  bool fuses_optimizer = false;
  bool checkpoints = false;
  bool uses_bf16 = false;
  bool uses_int4 = false;
  bool has_no_grad = false;
  bool expands_segments = false;
  double parts = 1;  // of the batch, one after another
  double gpus = 1;   // that share the weights and their state
};

/// A job that does not fit, whether it was simulated or has died.
struct MemoryProblem {
  bool trains = false;
  double batch = 1;
  std::string batch_setting;  // if it is known where the script sets it
  bool is_sharded = false;
};

MemoryRemedy describe_remedy(const MemoryProblem& problem, const MemoryChange& change,
                             double peak_mib);

/// For one of the ids in a remedy's, such as "grad-accumulation=4". Recordings store only those.
AdviceTag tag_of_remedy(std::string_view id, bool is_sharded);

/// The peak in MiB. Nothing if the change does not apply to the job, or leaves it too large.
using EstimatePeak = std::function<std::optional<double>(const MemoryChange&)>;

/// The fewest changes that fit, cheapest first. Those that keep the job's precision come first.
std::vector<MemoryRemedy> find_remedies(const MemoryProblem& problem, const EstimatePeak& estimate);

}  // namespace ridgeline
