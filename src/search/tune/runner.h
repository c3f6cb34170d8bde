#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/io/scratch.h"
#include "capture/record/child.h"
#include "capture/record/sampler.h"
#include "search/tune/job_version.h"
#include "search/tune/secrets.h"
#include "search/tune/trial_notes.h"

namespace ridgeline {

/// One start of the job.
struct TrialRequest {
  FixSet apply;
  double max_s = 0;
  std::optional<size_t> repeats;  // the trial that it times again
  double min_steps = 0;
  bool nudges_weights = false;  // by a rounding error
  JobVersion version;
  std::string name;  // of its log and its recording, if it is no trial of the search
  double timed_s = 4;

  /// A control is listed as no trial.
  bool is_control() const { return repeats || nudges_weights; }
};

/// What one start of the job came to.
struct TrialRun {
  enum class End : uint8_t { kTimed, kCrashed, kTooShort, kOutOfTime, kInterrupted };
  End end = End::kTimed;
  std::string error;  // the telling line of the log
  TrialNotes notes;   // of the lowest rank
  std::optional<double> power_w;
  double seconds = 0;
  std::string log;
  std::string recording;
  std::string kept_files;  // a sentence on where they are, if the job ended with no step found

  bool ran_out_of_memory() const;
};

/// One start of the job, with hooks that leave their notes in a spool folder.
struct Launch {
  std::string name;  // of its log
  JobVersion version;
  FixSet apply;
  Variables variables;
  std::chrono::steady_clock::time_point deadline;
  std::function<bool(const std::string& spool)> is_done;
  /// Is called once every process has ended.
  std::function<void(const std::string& spool, TrialRun& run)> collect;
  bool keeps_files_of_stepless_job = false;
};

/// Starts the job isolated and apart from our terminal, and ends every process of it once it has
/// been timed.
class TrialRunner {
 public:
  /// Throws `Error` if the settings cannot be met.
  TrialRunner(const TuneSettings& settings, std::string folder, const Isolation& isolation);

  TrialRun run(const TrialRequest& request);
  TrialRun launch(const Launch& launch);
  /// Runs a program of ours to its end, isolated as the job is but for `folder`. Returns the
  /// telling line of its output if it fails.
  std::optional<std::string> run_tool(const std::vector<std::string>& command,
                                      const std::string& folder);
  size_t trials_run() const { return trials_run_; }
  bool was_interrupted() const { return was_interrupted_; }

 private:
  using Clock = std::chrono::steady_clock;
  TrialRun start(const TrialRequest& request, const std::string& name, Clock::time_point deadline);
  void collect(const std::string& spool, const std::string& name, TrialRun& run) const;

  const TuneSettings& settings_;
  const Isolation& isolation_;
  Secrets secrets_;
  HeldSignals signals_;
  std::optional<Sampler> sampler_;
  std::string folder_;
  Scratch untouched_{Scratch::Removal::kEvenIfKilled};  // what the first trial leaves for the rest
  double pause_step_ = 0;                               // that every start stays short of
  size_t trials_run_ = 0;
  size_t controls_run_ = 0;
  bool was_interrupted_ = false;
};

}  // namespace ridgeline
