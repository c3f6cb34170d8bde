#include "frontends/trace/parameters.h"

#include <cmath>
#include <map>

#include "base/numbers.h"
#include "decode/timeline/inputs.h"

namespace ridgeline {
namespace {

constexpr double kChunkElements = 65536;  // of PyTorch's multi_tensor_apply

}  // namespace

Parameters::Parameters(const Timeline& timeline) {
  std::vector<bool> is_gradient(timeline.names.size());
  std::vector<bool> is_update(timeline.names.size());
  for (StringId id = 0; id < timeline.names.size(); ++id) {
    is_gradient[id] = timeline.names[id] == "torch::autograd::AccumulateGrad";
    is_update[id] = timeline.names[id].starts_with("Optimizer.step");
  }
  std::map<StringId, double> gradients;
  double updates = 0;
  const auto count = [&](const auto& events) {
    for (const HostEvent& event : events) {
      if (is_gradient[event.name]) ++gradients[event.inputs];
      if (is_update[event.name]) ++updates;
    }
  };
  for (const auto& [number, capture] : timeline.captures) count(capture);
  if (updates == 0) {
    gradients.clear();
    count(timeline.host);
  }
  for (const auto& [inputs, stores] : gradients) {
    const std::vector<Argument> arguments = unpack_inputs(timeline.inputs[inputs]);
    if (arguments.empty() || arguments[0].tensors.empty()) continue;
    const double tensors = stores / std::max(updates, 1.0);
    const double size = arguments[0].tensors[0].elements();
    elements_ += tensors * size;
    chunks_ += tensors * std::ceil(size / kChunkElements);
    tensors_ += tensors;
    if (size > kChunkElements) continue;
    small_tensors_ += tensors;
    small_elements_ += tensors * size;
  }
}

double Parameters::elements_in_blocks(uint32_t blocks) const {
  if (blocks == 0 || elements_ == 0) return elements_;
  // One block for each tensor: the step counters, or a group of biases and norms.
  if (blocks <= tensors_ && blocks < chunks_ / 2) {
    return blocks * std::max(1.0, share(small_elements_, small_tensors_));
  }
  return elements_ * blocks / chunks_;
}

}  // namespace ridgeline
