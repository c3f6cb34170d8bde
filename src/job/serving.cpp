#include "job/serving.h"

#include <fmt/core.h>

#include <cmath>

#include "base/lists.h"
#include "machine/cost/constants.h"

namespace ridgeline {

void scale_server_kernel(Action& launch, double ratio) {
  const double fixed_ns = std::min(launch.gpu_ns, kServedKernelFloorNs);
  launch.gpu_ns = fixed_ns + (launch.gpu_ns - fixed_ns) * ratio;
  launch.uncertainty = kServerKernelUncertainty;
}

bool decodes(const Program& program) {
  return program.serving.batch && program.serving.batch->kind == "decode";
}

bool follows_the_cache(const Op& op, const Program& program) {
  const Work& work = *op.work;
  const double cached_tokens = program.serving.batch->cached_tokens;
  const auto is_weight = [](const Operand& read) { return read.is_weight; };
  if (!op.is_modelled() || cached_tokens <= 0 || any_in(work.reads, is_weight) ||
      std::fmod(work.elements(), cached_tokens) != 0)
    return false;
  return work.op_class != OpClass::kNorm && work.op_class != OpClass::kEmbedding &&
         (work.op_class != OpClass::kElementwise || work.elements() <= 128 * cached_tokens);
}

std::string engine_setting(const Program& program, const char* vllm, const char* sglang,
                           const char* otherwise) {
  if (program.serving.engine == "vLLM") return fmt::format("vllm serve MODEL {}", vllm);
  return program.serving.engine == "SGLang"
             ? fmt::format("python -m sglang.launch_server --model-path MODEL {}", sglang)
             : otherwise;
}

bool runs_quantised(const Program& program, OpClass op_class) {
  return any_in(program.ops, [op_class](const Op& op) {
    return any_in(op.actions, [op_class](const Action& action) {
      return action.traits.op_class == op_class && action.traits.is_quantised;
    });
  });
}

}  // namespace ridgeline
