#include "ui/cli/environment.h"

#include <fmt/core.h>

#include <array>
#include <string_view>

#include "base/environment.h"

namespace ridgeline {
namespace {

struct SlowSetting {
  const char* variable;
  std::string_view value;
  std::string_view effect;
};

constexpr auto kSlowSettings = std::to_array<SlowSetting>({
    {"CUDA_LAUNCH_BLOCKING", "1", "makes each launch wait for its kernel"},
    {"PYTORCH_NO_CUDA_MEMORY_CACHING", "1", "sends every allocation to the driver"},
    {"TORCH_CUDA_SANITIZER", "1", "checks every op for races between streams"},
    {"TORCH_DISTRIBUTED_DEBUG", "DETAIL", "checks every collective with another"},
    {"TORCH_NCCL_BLOCKING_WAIT", "1", "makes the host wait for each collective"},
    {"TORCHDYNAMO_DISABLE", "1", "turns torch.compile off"},
    {"TORCH_COMPILE_DISABLE", "1", "turns torch.compile off"},
    {"NVIDIA_TF32_OVERRIDE", "0", "keeps fp32 matmuls off the tensor cores"},
    {"CUDA_FORCE_PTX_JIT", "1", "compiles every kernel again as it is loaded"},
    {"NCCL_P2P_DISABLE", "1", "keeps collectives off NVLink"},
    {"NCCL_IB_DISABLE", "1", "sends collectives between nodes over sockets"},
});

}  // namespace

std::vector<std::string> notes_on_environment() {
  std::vector<std::string> notes;
  for (const auto& [variable, value, effect] : kSlowSettings) {
    if (environment(variable) == value)
      notes.push_back(
          fmt::format("{}={} is set, which {}. Unset it for speed.", variable, value, effect));
  }
  return notes;
}

}  // namespace ridgeline
