#pragma once

#include <optional>
#include <string>
#include <utility>

#include "replay/lower.h"
#include "ridgeline/report.h"
#include "workload/workload.h"

namespace ridgeline {

/// What the user has told us about a trace.
struct Question {
  std::optional<Gpu> gpu;  // otherwise the recorded device is looked up in the catalogue
  std::optional<double> step_ms;
  bool draws_pictures = false;
  Focus focus;
  std::vector<std::string> prices;
};

Machine machine_of(const Workload& workload, const Question& question);

/// "validated" on the kind of GPU whose predictions have been measured, unless shapes were
/// recovered for a graph; otherwise "modelled".
std::string basis_of(const Machine& machine, const Workload& workload);

/// Ranks share their step. The one that waits least for the others sets it, and has most claim to
/// be the one that is described.
using Claim = std::pair<bool, double>;
Claim claim_to_lead(const Workload& workload);

/// The answer for the workload's steps. Fixes and memory are left out unless they are wanted.
Report analyse_steps(const Workload& workload, const Question& question, bool wants_advice);

/// Everything in a report that comes from one timeline, apart from its totals.
Report analyse(const Workload& workload, const Question& question);

}  // namespace ridgeline
