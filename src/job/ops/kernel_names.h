#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "job/ops/work.h"

namespace ridgeline {

/// What a kernel's name gives away. Inside a CUDA graph it is all there is.
struct KernelTraits {
  OpClass op_class = OpClass::kOther;
  Dtype dtype = Dtype::kUnknown;
  std::optional<bool> uses_tensor_cores;
  bool is_skinny = false;  // a matmul with very few rows, which streams its weights
  bool is_winograd = false;
  bool changes_layout = false;    // NCHW to NHWC, or back, around a convolution
  bool is_strided = false;        // an elementwise kernel that computes an address for each element
  bool is_pageable_copy = false;  // from or to host memory that is not pinned
  bool is_upload = false;         // from the host
  bool is_quantised = false;      // its weights, or its cache, have under 16 bits
  bool runs_experts = false;
  bool samples = false;  // picks the next tokens
};
KernelTraits kernel_traits(std::string_view name);

/// With no return type, namespace, template arguments or parameters.
std::string function_name(std::string_view name);

/// A name that a person can read: no namespaces or parameters, and of the template arguments only
/// the one that says what a generic kernel does.
///
///     void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>, ...
///     vectorized_elementwise_kernel<CUDAFunctor_add>
std::string short_kernel_name(std::string_view name);

}  // namespace ridgeline
