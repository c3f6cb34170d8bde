#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "ridgeline/results/simulation.h"

namespace ridgeline {

/// A place where a script's batch size may be set.
struct BatchSetting {
  std::string id;  // which the hooks read
  std::string name;
  double value = 0;
};

/// What further simulations of a job have shown to fit.
struct FitSearch {
  std::optional<BatchSetting> setting;  // that the batch was seen to follow
  double largest_batch = 0;
  double largest_batch_peak_mib = 0;
  bool may_fit_more = false;
  std::vector<MemoryRemedy> remedies;
};

/// What a simulation found of a job beyond the steps that it timed. docs/simulate.md describes it.
struct WholeRun {
  double peak_mib = 0;
  std::string peak_phase;
  std::string peak_source;
  double stranded_mib = 0;  // if the allocator filled the card, what it could not give back
  std::string unseen;       // why the peak may be higher, if it may
  std::optional<MemoryGrowth> growth;
  double weights_mib = 0;
  double run_steps = 0;  // 0 if unknown, as are the next two
  double step_samples = 0;
  double step_tokens = 0;
  std::optional<FitSearch> search;

  // No recording keeps these.
  std::vector<double> samples_by_step;  // of those that were timed
  std::vector<double> tokens_by_step;
  std::vector<BatchSetting> settings;  // the likeliest first
  std::vector<std::string> applied;    // the fixes that took effect
  double input_elements = 0;
  double dataset_samples = 0;  // for one rank
  double fp32_weights_mib = 0;
  double gpus = 1;
  bool trains = false;
  bool is_sharded = false;
  bool inputs_vary = false;

  bool fits_in(double room_mib) const { return peak_mib <= room_mib && stranded_mib == 0; }
  bool is_in_doubt(double room_mib) const { return !unseen.empty() && fits_in(room_mib); }
  bool has_applied(std::string_view fix) const { return std::ranges::count(applied, fix) > 0; }
};

}  // namespace ridgeline
