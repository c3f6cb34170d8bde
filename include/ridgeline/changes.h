#pragma once

#include <optional>
#include <string>
#include <vector>

namespace ridgeline {

struct Changes {
  std::vector<std::string> apply;  // fix ids, in any order
  double batch_scale = 1;
  std::string trace_out;      // a file for the predicted timeline; empty for none
  bool check_replay = false;  // also replay the whole trace as recorded

  // Other hardware. docs/hardware.md describes these under the names of their flags.
  std::string on;
  std::vector<std::string> set;
  std::optional<double> power_limit_w;
  std::optional<double> clock_mhz;
  bool clock_schedule = false;
  bool interleave = false;
  std::string sweep;
  double max_slowdown = 0.05;
  bool levers = false;

  // Many GPUs. docs/scaling.md describes these.
  std::optional<int> gpus;
  std::string cluster;
  int tensor_parallel = 1;
  int pipeline_parallel = 1;
  std::optional<int> microbatches;
  bool sharded = false;
  std::string slow_rank;
  std::optional<int> cure_rank;

  double context_scale = 1;  // of a served model
};

}  // namespace ridgeline
