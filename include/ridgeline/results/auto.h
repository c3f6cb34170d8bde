#pragma once

#include <optional>
#include <string>
#include <vector>

namespace ridgeline {

/// A fix that `--apply auto` timed in one phase.
struct AutoFix {
  std::string id;
  bool is_kept = false;
  std::optional<double> speedup;
};

struct AutoPhase {
  std::string name;
  double steps = 0;
  double seconds = 0;
  std::optional<double> speedup;  // of all its kept fixes together
  std::vector<AutoFix> fixes;
};

/// A fix that did not suit the job, or that was undone.
struct AutoSetback {
  std::string id;
  bool has_failed = false;
  std::string reason;
};

/// What `--apply auto` did in the recorded run.
struct AutoRun {
  std::vector<std::string> applied;
  std::optional<double> saved_s;
  double audit_s = 0;
  std::string limit;
  std::vector<AutoPhase> phases;
  std::vector<AutoSetback> setbacks;
};

}  // namespace ridgeline
