#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/lists.h"
#include "base/numbers.h"

namespace ridgeline {

// The light profile that `ridgeline run` keeps of a whole run. docs/formats.md describes it.

struct SampledFrame {
  std::string file;
  uint32_t line = 0;
  std::string function;
  uint32_t first_line = 0;
  std::string owner;  // "user", "library", "torch" or "python"

  /// Whether time in it is its caller's own, as far as a reader cares.
  bool is_plumbing() const { return owner == "torch" || owner == "python"; }
};

using FrameNumbers = std::vector<uint32_t>;  // the outermost first

struct SampledStack {
  FrameNumbers frames;
  double seconds = 0;
  std::string phase;
  std::string awaits;         // "gpu", "workers", "epoch" or nothing
  bool is_in_loader = false;  // even if the phase is not input
  bool is_profiled = true;    // whether the profiled steps ran these lines
};

struct StackSamples {
  std::vector<SampledFrame> frames;
  std::vector<SampledStack> stacks;
};

struct LoaderProfile {
  double workers = 0;
  double batches = 0;  // in a step
  double steps_per_epoch = 0;
  double epoch_ends = 0;
  bool is_array = false;    // with known transforms, so that it could be kept on the GPU
  bool is_batched = false;  // by gpu-data
  bool is_iterable = false;
  double cores = 0;     // that the job may use; 0 if unknown
  double batch_ms = 0;  // in one worker; 0 if unknown
  StackSamples worker;
};

/// The run's steps in order, in stretches of equally many.
struct StepSeries {
  double steps_each = 1;
  std::vector<double> mean_ms;
  std::vector<double> longest_ms;
};

struct RunProfile {
  struct Step {
    double number = 0;
    double ms = 0;
    std::string phase;
    FrameNumbers frames;
  };

  double steps = 0;
  double mean_ms = 0;
  double spread_ms = 0;  // of the mean, either way
  double median_ms = 0;
  double p99_ms = 0;
  double backward_passes = 0;  // in a step
  double updates = 0;
  double first_time_ms = 0;            // in steps that were left out, as they met new shapes
  bool searches_convolutions = false;  // cudnn.benchmark
  std::vector<Step> slowest;
  StepSeries series;
  StackSamples samples;
  std::optional<LoaderProfile> loader;

  /// What a second of samples comes to in one step.
  double ms_per_sampled_second() const {
    return share(mean_ms,
                 sum_over(samples.stacks, [](const SampledStack& s) { return s.seconds; }));
  }
};

}  // namespace ridgeline
