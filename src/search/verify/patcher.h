#pragma once

#include "report/results/patch.h"
#include "search/tune/runner.h"

namespace ridgeline {

/// An edit that the job has a place for.
struct Candidate : PatchEdit {
  bool changes_precision = false;
  std::string instead_of;  // an edit that makes it needless
  double start_up_s = 0;   // of the job when it was first tried
};

/// The job with some edits made.
struct Draft {
  JobVersion version;
  std::string diff;
  std::vector<Candidate> candidates;  // all that there are, in the order to try them
  std::string gpu;
  std::vector<std::string> versions;
};

/// Drives python/ridgeline/tools/patching. A draft's files last as long as it does.
class Patcher {
 public:
  Patcher(std::string python, TrialRunner& runner);

  /// Where the job's hooks must leave their survey first.
  std::string survey_file() const { return scratch_.path() + "/survey.json"; }
  /// Throws `Error`.
  Draft draft(const std::vector<Candidate>& edits);

 private:
  std::string python_;
  TrialRunner& runner_;
  Scratch scratch_{Scratch::Removal::kEvenIfKilled};
  std::string tools_;
  size_t drafts_ = 0;
};

}  // namespace ridgeline
