#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ridgeline/results/memory.h"

namespace ridgeline {

/// Memory that each turn of a loop adds, and that is not freed.
struct MemoryGrowth {
  std::string source;
  double step_mib = 0;
  bool keeps_graphs = false;  // of autograd
  std::optional<double> full_at_step;
};

/// What `run --simulate` adds to a report.
struct Simulation {
  std::optional<bool> fits;  // unknown if what was seen fits, and the peak may lie elsewhere
  std::string unseen;        // why it may, and how to find out
  double room_mib = 0;
  double gpus = 1;
  std::string peak_phase;
  std::string peak_source;
  double stranded_mib = 0;  // only if that is why it does not fit
  std::optional<MemoryGrowth> growth;

  std::optional<double> batch;
  std::string batch_setting;
  std::optional<double> largest_batch;
  std::optional<double> largest_batch_peak_mib;
  bool may_fit_more = false;  // than the largest batch that could be tried
  std::vector<MemoryRemedy> remedies;
  bool is_searched = false;  // for the largest batch and the remedies

  std::optional<double> samples_per_s;
  std::optional<double> tokens_per_s;
  std::optional<double> run_steps;
  std::optional<double> run_hours;
  std::optional<double> run_cost;
  std::optional<double> cost_per_million_steps;
};

}  // namespace ridgeline
