#pragma once

#include <chrono>
#include <string>

#include "capture/record/run.h"
#include "decode/timeline/whole_run.h"
#include "ridgeline/gpu.h"

namespace ridgeline {

/// A further simulation of the job, with a change, of which only the memory is wanted.
struct MemoryProbe {
  std::string setting;  // the id of a `BatchSetting`, if the batch changes
  double batch = 0;
  bool accumulates = false;
  bool uses_bf16 = false;
  bool has_no_grad = false;
  bool expands_segments = false;
  double gpus = 0;  // that share the weights and their state, if that changes
  std::vector<std::string> apply;
};

/// How far a job's data is searched for its longest batch.
struct ScanSettings {
  double seconds = 30;            // for each loader or loop
  bool has_even_batches = false;  // by the user's word
};

/// What the hooks left of one start of a script.
struct SimulatedScript {
  Exit exit;
  std::string log;  // padded for `OpLog`. A probe has none
  std::optional<WholeRun> run;
  std::vector<std::pair<std::string, std::string>> notes;
};

/// Starts a script under the hooks that fake its GPU, each time from the same files.
class ScriptRunner {
 public:
  ScriptRunner(const RunSettings& settings, ScanSettings scan, const Gpu& gpu,
               const Isolation& isolation)
      : settings_(settings), scan_(scan), gpu_(gpu), isolation_(isolation) {}

  SimulatedScript run();
  /// Out of sight, and for a few times as long as `run` took at most.
  std::optional<WholeRun> probe(const MemoryProbe& probe);
  bool was_interrupted() const { return was_interrupted_; }

 private:
  using Clock = std::chrono::steady_clock;

  SimulatedScript start(const MemoryProbe* probe);

  const RunSettings& settings_;
  ScanSettings scan_;
  const Gpu& gpu_;
  const Isolation& isolation_;
  HeldSignals signals_;
  Clock::duration first_run_{};
  bool inputs_vary_ = true;  // or else a probe need not look for the longest
  bool was_interrupted_ = false;
};

}  // namespace ridgeline
