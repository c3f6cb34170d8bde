#pragma once

#include <optional>

#include "job/ops/kernel_names.h"
#include "ridgeline/gpu.h"

namespace ridgeline {

/// The resource that a GPU event leans on most.
enum class Resource : uint8_t { kCompute, kMemory, kUnknown, kCommunication, kTransfer };

/// By the roofline where the op and the GPU are known, and otherwise by the kernel's kind.
Resource resource_of(const KernelTraits& kernel, const Work* work, const std::optional<Gpu>& gpu);

}  // namespace ridgeline
