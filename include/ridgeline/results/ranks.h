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
  double step_ms = 0;  // if it and the worse ones were fixed
  Range step_ms_range;
  // From a whole run.
  std::optional<int64_t> from_step;
  std::optional<int64_t> to_step;  // if it recovered
  std::optional<double> late_then_ms;
  std::string place;
};

/// Ranks that are at the same place in a hang.
struct RankStack {
  std::vector<int> ranks;
  bool is_culprit = false;
  std::string state;
  std::string place;
  std::vector<std::string> frames;  // the outermost first
};

struct Hang {
  std::vector<int> ranks;  // the culprits
  std::vector<int> waiting_ranks;
  std::string cause;
  std::string collective;
  std::optional<double> seconds;
  std::string evidence;
  std::string how;
  std::vector<RankStack> stacks;
};

/// One step down from the GPU's peak rate to the job's MFU.
struct MfuLoss {
  std::string id;
  double step_ms = 0;
  double flop_fraction = 0;  // that is left after it and those before it
  std::string how;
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
