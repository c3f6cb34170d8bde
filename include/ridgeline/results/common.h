#pragma once

// The fields of all results are described, under their JSON names, in docs/reference.md.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace ridgeline {

struct Totals {
  uint64_t kernels = 0;
  double kernel_time_us = 0;
  double gpu_busy_us = 0;
  double gpu_span_us = 0;
};

struct Range {
  double low = 0;
  double high = 0;
};

/// Where a step's time goes. The parts add up to the step.
struct TimeSplit {
  double compute_ms = 0;
  double memory_ms = 0;
  double other_kernels_ms = 0;
  double communication_ms = 0;  // only what no other kernel hides
  double transfer_ms = 0;       // likewise
  double idle_ms = 0;

  double busy_ms() const {
    return compute_ms + memory_ms + other_kernels_ms + communication_ms + transfer_ms;
  }
  double total_ms() const { return busy_ms() + idle_ms; }
};

struct Verdict {
  std::string bound;
  std::string reason;
};

struct PathStretch {
  std::string lane;
  std::string waited_for;
  std::string first_op;
  std::string last_op;
  double time_ms = 0;
};

struct Utilisation {
  std::optional<double> flop_fraction;
  std::optional<double> bandwidth_fraction;
  double unmodelled_fraction = 0;
  double graph_fraction = 0;
  double compiled_fraction = 0;
};

struct Power {
  double power_w = 0;
  double energy_j = 0;  // a step
  std::optional<double> sm_mhz;
  std::optional<double> temperature_c;
  std::vector<std::string> throttled;
  bool is_measured = true;  // rather than modelled
};

struct Note {
  std::string id;
  uint64_t count = 0;
  std::string message;
};

/// What a page draws, beyond the figures.
struct TimelineViews;

}  // namespace ridgeline
