#pragma once

#include <string>

#include "record/run.h"
#include "tune/tuning.h"

// The commands that work on this machine's own GPU.
namespace ridgeline::cli {

struct RunFlags {
  RunSettings settings;
  bool json = false;
  std::string html;
  bool counters = false;
};

struct TuneFlags {
  TuneSettings settings;
  bool json = false;
};

struct ProbeFlags {
  int device = 0;
  std::string output;
};

struct RecipeFlags {
  std::vector<std::string> names;
  bool all = false;
  bool source = false;
  bool once = false;
  bool json = false;
  int device = 0;
};

struct WatchFlags {
  double interval_s = 1;
  int count = 0;  // 0: until interrupted
  bool csv = false;
  std::string prometheus;
};

/// Returns the job's exit code, or dies of the signal that the job died of.
int run_run(RunFlags flags);
/// After Ctrl-C it prints the results so far, and then dies of that signal.
void run_tune(const TuneFlags& flags);
void run_probe(const ProbeFlags& flags);
void run_recipes(const RecipeFlags& flags);
void run_watch(const WatchFlags& flags);

}  // namespace ridgeline::cli
