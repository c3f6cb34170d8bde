#pragma once

#include <string>
#include <vector>

#include "ridgeline/results/advice_kind.h"
#include "ridgeline/results/common.h"

namespace ridgeline {

struct Advice {
  std::string id;
  std::string evidence;
  std::string how;
  std::string numerics;
  std::string assumption;
  std::string recipe;
  std::string basis;
  std::string place;
  std::string applier_declines;
  AdviceTag tag;
};

struct RankedFix : Advice {
  double step_ms = 0;
  Range step_ms_range;
  bool is_well_known = false;  // so a reader would ask why it is not advised
};

struct Combination {
  std::vector<Advice> fixes;
  double step_ms = 0;
  Range step_ms_range;
};

struct DeclinedFix {
  std::string id;
  std::string reason;
  bool is_blocked = false;  // by something in the job, rather than missing from the trace
};

}  // namespace ridgeline
