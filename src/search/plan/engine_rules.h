#pragma once

// What each engine refuses to start. bench/planning/launch_lines.py holds these rules, and the
// launch lines, against the engines' own checks.

#include <string>
#include <string_view>

#include "search/plan/request.h"
#include "search/plan/training_step.h"

namespace ridgeline {

/// The release that the rules and the lines are written for. FSDP's is PyTorch's.
std::string_view engine_version(Engine engine);
bool runs_on(Engine engine, const Gpu& gpu);

/// Empty if the engine would take it.
std::string why_rejected(const ServingRequest& request, const Gpu& gpu, const Precision& precision,
                         const Layout& layout, Dtype kv_dtype);
std::string why_rejected(const TrainingRequest& request, const Gpu& gpu,
                         const TrainingLayout& layout);

/// Megatron narrows or offloads its state only in this optimiser, which is its distributed one.
inline bool needs_precision_aware_optimizer(const TrainingRequest& request) {
  return !request.has_fp32_state || request.has_8_bit_moments ||
         request.offload != Offload::kNothing;
}

}  // namespace ridgeline
