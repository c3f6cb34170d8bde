#pragma once

#include <functional>
#include <map>

#include "search/tune/runner.h"
#include "search/verify/agreement.h"

namespace ridgeline {

using Say = std::function<void(std::string_view)>;

/// Holds edited versions of a job against one base. What it learns of the base it keeps.
class Referee {
 public:
  struct Finding {
    Agreement agreement;
    std::vector<CodeLine> lines_not_run;
  };
  /// The timings of one version.
  struct Timed {
    JobVersion version;
    std::string name;
    std::vector<double> steps_ms;
    TrialRun last;
  };

  Referee(TrialRunner& runner, const VerifySettings& settings, JobVersion base, Say say);

  /// Runs the base, unless that is done. With a path, the hooks note there where the job makes what
  /// a patch might edit. Throws `Error` if the job fails, or takes no step.
  void learn_base(const std::string& survey = "");
  /// Where the base is a `Revision`, it also finds the edited lines that never run. Throws `Error`.
  Finding check(const JobVersion& edited);

  /// Adds a timing. False if the job failed, was too short, or took over the request's `max_s`.
  bool time(Timed& timed, TrialRequest request = {});
  /// Starts the two in turn, until their difference is clear or is too small to show.
  std::optional<Speed> race(Timed& base, Timed& edited);

 private:
  struct CheckRun {
    TrialRun run;
    std::vector<CheckNotes> notes;
    std::vector<CodeLine> lines_not_run;
  };
  struct CheckRequest {
    std::string name;
    JobVersion version;
    Nudge nudge;
    bool follows_lines = false;
    std::string survey;
  };
  std::string words_for_hooks(const CheckRequest& request) const;
  CheckRun start(const CheckRequest& request);
  std::string numbered(const std::string& name);

  TrialRunner& runner_;
  VerifySettings settings_;
  JobVersion base_;
  Say say_;
  std::vector<CheckNotes> base_notes_;
  std::map<std::pair<double, size_t>, std::vector<CheckNotes>> controls_;  // by their nudges
  std::map<std::string, size_t> starts_;                                   // by name
};

}  // namespace ridgeline
