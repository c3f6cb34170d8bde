#pragma once

// Beside its recording, a trial's process leaves STEM.ledger, on what became of each fix, and
// STEM.trial, on its step and what it computed. python/ridgeline/hooks/trial writes them.

#include <optional>
#include <string>
#include <vector>

#include "search/tune/fix_set.h"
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

/// What became of a fix, as hooks/appliers/_ledger.py reports it.
struct FixEvent {
  enum class Outcome : uint8_t { kApplied, kUnused, kDeclined, kFailed };

  const Fix* fix = nullptr;
  Outcome outcome = Outcome::kUnused;
  std::string text;     // the reason, or the lines that do the same in the script
  std::string subject;  // the type of the model or loader
  std::string file;
  double line = 0;

  /// "Net, at train.py(12)", as far as that is known.
  std::string place() const;
};

struct TrialNotes {
  std::vector<FixEvent> events;  // one for each fix that was asked for
  std::optional<double> step_ms;
  std::optional<double> ttft_ms;
  std::optional<double> batch_size;
  bool is_fully_timed = false;
  double start_up_s = 0;
  double last_step = 0;    // of those that were timed
  double pause_share = 0;  // of their time, in the longest pause
  double pause_step = 0;   // after which it paused for so long that it was ended
  double rank = 0;
  std::vector<std::string> syncs;
  Results results;

  FixSet applied() const;
};

/// Either file may be missing.
TrialNotes read_trial_notes(const std::string& stem);

}  // namespace ridgeline
