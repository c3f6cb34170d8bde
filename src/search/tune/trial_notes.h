#pragma once

// Beside its recording, a trial's process leaves STEM.ledger, on what became of each fix, and
// STEM.trial, on its step and what it computed. python/ridgeline/hooks/trial writes them.

#include <optional>
#include <string>
#include <vector>

#include "search/tune/tuning.h"

namespace ridgeline {

/// Values from all over a tensor.
struct Sample {
  std::string shape;
  bool is_exact = false;  // integers
  std::vector<double> values;

  bool operator==(const Sample&) const = default;
};
using Samples = std::vector<Sample>;

/// What a job computed in its first steps.
struct Results {
  struct Call {
    Samples inputs;
    Samples outputs;
  };
  Samples weights;  // at the start
  std::vector<double> losses;
  std::vector<double> gradient_norms;
  std::vector<Call> calls;
  std::vector<Samples> batches;
  /// For each token, how far its odds are from the untouched job's: their total variation.
  std::vector<double> token_distances;
  bool generates = false;
  bool is_random = false;  // the model draws random numbers, as for dropout
};

struct TrialNotes {
  std::vector<FixNote> applied;
  std::vector<FixNote> declined;  // the rest
  std::vector<FixNote> failed;
  std::optional<double> step_ms;
  std::optional<double> ttft_ms;
  std::optional<double> batch_size;
  bool is_fully_timed = false;
  double start_up_s = 0;
  double last_step = 0;    // of those that were timed
  double pause_share = 0;  // of their time, in the longest pause
  double rank = 0;
  std::vector<std::string> syncs;
  Results results;
};

/// Either file may be missing.
TrialNotes read_trial_notes(const std::string& stem);

}  // namespace ridgeline
