#pragma once

#include <string>
#include <vector>

#include "search/plan/estimates.h"

namespace ridgeline::cli {

struct PlanFlags {
  std::string kind;
  std::string table;
  Cells cells;
  std::vector<std::string> prices;
  bool json = false;
  bool details = false;
  std::string html;
};

/// False if nothing keeps to the limits.
bool run_plan(const PlanFlags& flags);

}  // namespace ridgeline::cli
