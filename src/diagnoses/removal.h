#pragma once

#include <functional>
#include <optional>

#include "job/job.h"
#include "sim/replay.h"

namespace ridgeline {

/// What taking some actions out of a step comes to.
struct Removal {
  double saved_ms = 0;
  double actions = 0;
  double host_ms = 0;                      // that they took themselves
  const Origin* origin = &kUnknownOrigin;  // of the longest, if it has its own
  const Op* culprit = nullptr;             // with the longest of them

  /// " (aten::item in train.py(7): main)"
  std::string in_brackets() const { return " (" + culprit->place() + ")"; }
};

double saving_ms(const Job& job, const Replay& replay, const Program& changed);

using ActionTest = std::function<bool(const Op&, const Action&)>;

/// Replays the job without the actions that pass the test. Nothing if there are none.
std::optional<Removal> remove_actions(const Job& job, const Replay& replay, const ActionTest& test);

}  // namespace ridgeline
