#include "machine/cost/resource.h"

#include "machine/cost/roofline.h"

namespace ridgeline {

Resource resource_of(const KernelTraits& kernel, const Work* work, const std::optional<Gpu>& gpu) {
  if (kernel.op_class == OpClass::kCommunication) return Resource::kCommunication;
  if (kernel.op_class == OpClass::kTransfer) return Resource::kTransfer;
  if (kernel.op_class == OpClass::kCopy) return Resource::kMemory;
  const bool is_modelled = work != nullptr && work->is_modelled();
  if (is_modelled && gpu) {
    const Roof roof = roof_of(*work, *gpu);
    return roof.compute_ns > roof.memory_ns ? Resource::kCompute : Resource::kMemory;
  }
  const OpClass op_class = is_modelled ? work->op_class : kernel.op_class;
  if (op_class == OpClass::kOther) return Resource::kUnknown;
  return is_matrix_class(op_class) && !kernel.is_skinny ? Resource::kCompute : Resource::kMemory;
}

}  // namespace ridgeline
