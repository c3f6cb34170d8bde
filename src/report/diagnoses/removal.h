#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "job/job.h"
#include "machine/simulator/replay.h"
#include "predict/fixes/fix.h"
#include "report/diagnoses/cause.h"

namespace ridgeline {

/// What taking some actions out of a step comes to.
struct Removal {
  double saved_ms = 0;
  double actions = 0;
  double host_ms = 0;                      // that they took themselves
  const Origin* origin = &kUnknownOrigin;  // of the longest, if it has its own
  const Op* culprit = nullptr;             // with the longest of them
  std::vector<const Op*> ops;              // with any

  /// " (aten::item in train.py(7): main)"
  std::string in_brackets() const { return " (" + culprit->place() + ")"; }
};

double saving_ms(const Job& job, const Replay& replay, const Program& changed);
/// 0 if the fix does not apply.
double saving_ms(const Job& job, const Replay& replay, const Fix& fix);

/// With its cost and its remedy filled in.
Symptom fixed_by(const Job& job, const Replay& replay, Program changed);

/// With no action and no pause for the overhead.
Program without(Program program, Overhead overhead);
/// With its cost, its remedy and its place filled in. Nothing if the job has no such overhead. The
/// run profile may have it as a pause of that `kind`.
std::optional<Symptom> symptom_of_overhead(const Job& job, const Replay& replay, Overhead overhead,
                                           std::optional<Pause::Kind> kind = std::nullopt);
/// " in 2 of 10 steps", or "" if the trace does not show it in only some.
std::string how_often(const Program& program, Overhead overhead);

using ActionTest = std::function<bool(const Op&, const Action&)>;

/// Replays the job without the actions that pass the test. Nothing if there are none.
std::optional<Removal> remove_actions(const Job& job, const Replay& replay, const ActionTest& test);

}  // namespace ridgeline
