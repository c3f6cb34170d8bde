#pragma once

// The times of a serving library's kernels, alone and back to back, on any GPU. These say how a
// time changes from one GPU to another; matrix_time.h says how PyTorch's changes from one shape to
// another.

#include <optional>

#include "job/ops/work.h"
#include "machine/cost/family.h"

namespace ridgeline {

/// The weights are the k x n operand. In under 16 bits, the time includes narrowing a 16-bit input.
/// `packed` is the weights' type, if they are stored narrower than they are multiplied.
double tuned_gemm_ns(const Matmul& matmul, Dtype dtype, const Gpu& gpu, const Family& family,
                     std::optional<Dtype> packed = {});

struct AttentionShape {
  double batch = 1;
  double queries = 1;  // 1 in decoding; otherwise causal
  double keys = 1;
  double heads = 1;
  double kv_heads = 1;
  double head_size = 128;
  Dtype dtype = Dtype::kBf16;
  Dtype kv_dtype = Dtype::kBf16;
  bool is_decode = false;
};

/// With the rotation of the new tokens, and writing them to the cache.
double tuned_attention_ns(const AttentionShape& shape, const Gpu& gpu, const Family& family);

}  // namespace ridgeline
