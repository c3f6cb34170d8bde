#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "job/job.h"
#include "machine/cost/engines.h"
#include "search/plan/estimates.h"

namespace ridgeline {

/// The flags of `plan`, which are also its table's columns. Their kinds are "serve" and "train".
std::span<const EstimateColumn> plan_columns();

/// Fixed by the user, or else to be searched.
using Given = std::optional<double>;

struct GpuOption {
  Platform platform;
  std::optional<double> price;  // of an hour on one GPU
  bool is_redesigned = false;

  const Gpu& gpu() const { return *platform.machine.gpu; }
};

struct PlanRequest {
  std::string model_name;
  Transformer model;
  std::vector<GpuOption> options;
  bool names_gpus = false;
  bool is_calibrated = false;
  bool wants_speed = false;  // rather than the least cost
  Given gpus;
  Given tensor;
  Given pipeline;
  Given expert;
  std::vector<std::string> assumptions;
  std::vector<Note> warnings;

  Engine engine() const { return options[0].platform.engine; }
  /// Such a layout is priced even if it breaks a limit.
  bool is_whole() const { return options.size() == 1 && gpus && (tensor || gpus == 1); }
};

struct Precision {
  std::string name;
  Dtype dtype = Dtype::kBf16;  // of the arithmetic
  Quantisation quantisation;
  bool is_own = false;  // as the checkpoint has it
};

/// As its config stores it.
Precision own_precision(const Transformer& model);

struct ServingRequest : PlanRequest {
  Given rate_per_s;
  Given concurrency;
  double input_tokens = 0;
  double output_tokens = 0;
  double prefix_tokens = 0;
  double length_spread = 0;
  double max_ttft_ms = INFINITY;
  double max_tpot_ms = INFINITY;
  double percentile = 90;
  std::vector<Precision> precisions;
  std::optional<Dtype> kv_dtype;
  double batch_tokens = 8192;
  Given max_requests;  // that one replica runs at once
  double draft_tokens = 0;
  double acceptance = 0;
  std::optional<Transformer> draft_model;
  bool prefills_apart = false;
  Given prefill_gpus;

  /// Of any request, with its answer.
  double longest_tokens() const;
};

enum class Recomputation : uint8_t { kNothing, kSelective, kLayers };

/// What the host keeps: the optimiser's state, or the weights and gradients too.
enum class Offload : uint8_t { kNothing, kOptimizer, kAll };

struct TrainingRequest : PlanRequest {
  double length = 0;
  double batch = 0;
  Given tokens;
  double max_days = INFINITY;
  Dtype dtype = Dtype::kBf16;
  bool has_fp32_state = true;
  bool has_8_bit_moments = false;
  Offload offload = Offload::kNothing;
  bool compiles = false;
  bool fuses_attention = true;
  double lora_rank = 0;
  Given microbatch;
  Given context;
  Given chunks;
  Given zero;
  Given shard_gpus;
  std::optional<Recomputation> recompute;
};

/// `prices` are as `--price` takes them. Both throw `Error`.
ServingRequest serving_request(const Cells& cells, std::span<const std::string> prices);
TrainingRequest training_request(const Cells& cells, std::span<const std::string> prices);

/// Throws `Error` unless each GPU of a tensor group gets a head.
void check_heads(const Transformer& model, double tensor);
std::string recomputation_name(Recomputation recompute);

}  // namespace ridgeline
