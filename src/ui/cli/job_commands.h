#pragma once

// The commands that start the user's job.

#include <string>

#include "capture/record/run.h"
#include "frontends/script/script_runner.h"
#include "report/results/verification.h"
#include "search/tune/tuning.h"

namespace ridgeline::cli {

struct RunFlags {
  RunSettings settings;
  bool json = false;
  std::string html;
  bool counters = false;
  std::string isolate;                // empty if the flag was not given
  std::vector<std::string> simulate;  // GPUs
  std::vector<std::string> prices;
  bool quick = false;
  ScanSettings scan;
};

struct TuneFlags {
  TuneSettings settings;
  std::string patch;  // a file
  bool json = false;
  std::string html;
  std::string isolate;
};

struct VerifyFlags {
  VerifySettings settings;
  std::vector<std::string> command;
  std::string base = "HEAD";
  std::string folder;
  bool json = false;
  std::string html;
  std::string isolate;
};

/// Returns the job's exit code, or dies of the signal that the job died of.
int run_run(RunFlags flags);
/// After Ctrl-C it prints the results so far, and then dies of that signal.
void run_tune(const TuneFlags& flags);
/// Returns whether the results are the same.
bool run_verify(const VerifyFlags& flags);

}  // namespace ridgeline::cli
