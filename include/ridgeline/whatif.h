#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ridgeline/report.h"

namespace ridgeline {

struct Changes {
  std::vector<std::string> apply;  // fix ids, in any order
  double batch_scale = 1;
  std::string trace_out;      // a file for the predicted timeline; empty for none
  bool check_replay = false;  // also replay the whole trace as recorded
};

struct StepPrediction {
  double step_ms = 0;
  Range step_ms_range;
  Verdict verdict;
  TimeSplit time;
  std::vector<PathStretch> critical_path;
};

struct ReplayCheck {
  double recorded_span_ms = 0;
  double replayed_span_ms = 0;
  double unexplained_ms = 0;  // stalls on any stream that no dependency explains, kept as recorded
};

struct WhatIf {
  std::string path;
  double batch_scale = 1;
  StepPrediction before;
  StepPrediction after;
  std::vector<FixAdvice> applied;
  std::vector<DeclinedFix> declined;
  std::string basis;
  std::vector<std::string> assumptions;
  std::optional<ReplayCheck> replay_check;
  std::vector<Warning> warnings;
  std::shared_ptr<const Pictures> pictures;
};

/// Predicts the step after some changes. Of several ranks, it is the slowest one's.
/// Throws `Error` for unusable input, or an unknown fix.
WhatIf whatif(const std::vector<std::string>& paths, const Changes& changes = {},
              const Options& options = {});

std::string to_json(const WhatIf& whatif);
std::string to_html(const WhatIf& whatif);

}  // namespace ridgeline
