#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "search/plan/estimates.h"

namespace ridgeline::cli {

struct EstimateFlags {
  std::string kind;
  std::string table;
  Cells cells;
  std::vector<std::string> sweeps;
  double max_ms = INFINITY;
  double max_j = INFINITY;
  bool json = false;
  bool details = false;
};

void run_estimate(const EstimateFlags& flags);

}  // namespace ridgeline::cli
