#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ridgeline/results/common.h"

namespace ridgeline {

struct Communication {
  double total_ms = 0;
  double exposed_ms = 0;  // with no other kernel running
  double pipeline_bubble_ms = 0;
};

/// Collectives of one kind and size of group. The figures are for one rank in one step.
struct CollectiveRow {
  std::string op;
  std::optional<uint32_t> ranks;
  double calls = 0;
  double bytes = 0;
  double total_ms = 0;
  // Unknown, with the rates, unless every member of the group was given.
  std::optional<double> waiting_ms;  // for the last rank
  std::optional<double> transfer_ms;
  double exposed_ms = 0;
  std::optional<double> bus_gb_s;
  std::optional<double> link_fraction;
};

struct Straggler {
  int rank = 0;
  std::string cause;
  std::string evidence;
  double late_ms = 0;  // in a step
  double step_ms = 0;  // if it and the worse ones were cured
  Range step_ms_range;
};

struct RankStep {
  int64_t number = 0;
  double profiled_ms = 0;
  double late_ms = 0;
};

struct RankSummary {
  std::string path;
  std::optional<int> rank;
  Totals totals;
  double profiled_ms = 0;
  double exposed_communication_ms = 0;
  std::string bound;
  double clock_offset_ms = 0;
  double waiting_ms = 0;
  double late_ms = 0;
  std::vector<RankStep> steps;
};

}  // namespace ridgeline
