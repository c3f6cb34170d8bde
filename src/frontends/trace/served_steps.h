#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "frontends/trace/steps.h"
#include "job/ops/kernel_names.h"

namespace ridgeline {

/// The forward passes of a job that serves a language model.
struct ServedSteps {
  std::string_view
      engine;  // "vLLM", "SGLang", "TensorRT-LLM", "Transformers", "a server"; empty for other jobs
  std::vector<Step> list;  // each with its batch

  /// Whether its kernels and its settings are an engine's, and not the user's own PyTorch.
  bool is_server() const { return !engine.empty() && engine != "Transformers"; }
};

/// From the engine's own marks; failing that from `generate`'s look-ups of tokens, or from a
/// server's kernels.
ServedSteps find_served_steps(const Timeline& timeline,
                              std::span<const KernelTraits> traits_by_name,
                              std::span<const uint32_t> launched);

/// Reads a mark such as "step[DECODE bs=32]". Nothing if it is no engine's.
std::optional<std::pair<std::string_view, ServedBatch>> read_engine_mark(std::string_view name);

/// The longest stretch of steps of one kind; with none named, of the kind that takes the most time.
std::vector<Step> steps_of_kind(const Timeline& timeline, std::span<const Step> steps,
                                std::string_view kind);

}  // namespace ridgeline
