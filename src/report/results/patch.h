#pragma once

// What `tune --patch` finds.

#include "report/results/verification.h"

namespace ridgeline {

struct PatchEdit {
  std::string id;
  std::string reason;  // for it or, if it is left out, against it
  std::string assumption;
  std::vector<CodeLine> places;  // in the files as they are
  std::vector<std::string> flags;
  double before_ms = 0;  // with the edits before it
  double after_ms = 0;
  double share = 0;  // of the gain's logarithm
};

/// What only fixes at run time add to the patch.
struct RunTimeGain {
  std::vector<std::string> apply;
  Speed speed;
};

struct Patch {
  std::vector<PatchEdit> edits;  // none, unless it passed and paid
  std::vector<PatchEdit> left_out;
  std::string why_none;
  std::optional<Agreement> agreement;
  std::optional<Speed> speed;
  std::optional<RunTimeGain> run_time;
  double start_up_s = 0;  // beyond the untouched job's
  std::string root;       // that the diff's paths are within, from the working folder
  std::string diff;
  std::string file;
  std::string description_file;
  std::string gpu;
  std::vector<std::string> versions;

  /// To add to the job's command.
  std::vector<std::string> flags() const {
    std::vector<std::string> all;
    for (const PatchEdit& edit : edits) all.insert(all.end(), edit.flags.begin(), edit.flags.end());
    return all;
  }
};

}  // namespace ridgeline
