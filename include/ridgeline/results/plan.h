#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ridgeline/results/common.h"
#include "ridgeline/results/memory.h"

namespace ridgeline {

/// One way to run a model, as serving and training both have it.
struct PlanCase {
  std::string refused;  // of a table's row, which then has nothing else
  std::string gpu;
  int gpus = 0;
  int tensor_parallel = 1;
  int pipeline_parallel = 1;
  int expert_parallel = 1;
  int replicas = 1;
  std::string layout;
  std::string engine;
  std::string engine_version;
  MemoryUse memory;
  double memory_gib = 0;
  bool fits = true;
  double tokens_s_gpu = 0;
  std::optional<double> power_w;
  double gpu_hours_per_million_tokens = 0;
  std::optional<double> cost_per_hour;
  std::optional<double> cost_per_million_tokens;
  std::string obstacle;
  std::string lost_because;
  std::string launch;
  std::string launch_file;
  std::string launch_file_text;
  std::string basis;
  std::vector<std::string> unchecked;
};

struct Percentiles {
  double p50_ms = 0;
  double p90_ms = 0;
  double p99_ms = 0;
};

struct ServingCase : PlanCase {
  std::string weights;
  std::string kv_dtype;
  int prefill_gpus = 0;
  double tpot_ms = 0;
  Range tpot_ms_range;
  Percentiles tpot;
  double ttft_ms = 0;
  Range ttft_ms_range;
  Percentiles ttft;
  double requests_per_s = 0;
  double running_requests = 0;
  double most_requests = 0;
  std::string why_not_fewer;
};

struct TrainingTime {
  double compute_ms = 0;
  double communication_ms = 0;
  double bubble_ms = 0;
  double host_ms = 0;
};

struct TrainingCase : PlanCase {
  int context_parallel = 1;
  int chunks = 1;
  int zero = 0;
  int shard_gpus = 1;
  int microbatch = 1;
  int microbatches = 1;
  std::string recompute;
  int recomputed_layers = 0;
  std::optional<double> host_memory_gib;
  double step_ms = 0;
  Range step_ms_range;
  TrainingTime time;
  double mfu = 0;
  std::optional<double> days;
  std::optional<double> cost;
};

template <typename Case>
struct Plan {
  std::string model;
  double parameters = 0;
  std::string goal;
  int tried = 0;
  std::vector<Case> cases;
  std::vector<Case> ruled_out;
  std::string impossible;
  std::vector<std::string> assumptions;
  std::vector<Note> warnings;
};
using ServingPlan = Plan<ServingCase>;
using TrainingPlan = Plan<TrainingCase>;

}  // namespace ridgeline
