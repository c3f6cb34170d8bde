#pragma once

#include <functional>
#include <string>
#include <vector>

#include "capture/record/child.h"
#include "capture/record/watcher.h"

namespace ridgeline {

struct RunSettings {
  std::vector<std::string> command;
  std::vector<std::string> apply;  // fixes, for a PyTorch job
  std::string folder;              // as given; empty: a new one, named by the time
  std::string recorder = "auto";   // or "cupti", even for PyTorch
  double seconds = 10;             // for which the CUPTI collector records, from the first kernel
  bool records_tensors = false;
  bool records_memory = false;
  bool records_graphs = false;
  bool stop = false;        // end the job once it is recorded
  double patience_s = 600;  // for the next step of a job that is to be stopped
  WatchSettings watch;
  std::function<void(const std::string&)> say;
};

struct RunResult {
  Exit exit;
  std::vector<std::string> recordings;
  std::string hang_file;  // if it ended in a hang
};

/// Runs a job with the hooks and the collector in place, and saves each process's recording as soon
/// as it is ready. Throws `Error` before the job starts, or if it would escape its isolation;
/// any other failure is only said. With no isolation, the job changes its files for real.
RunResult run_and_record(const RunSettings& settings, const std::string& folder,
                         const Isolation* isolation);

}  // namespace ridgeline
