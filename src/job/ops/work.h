#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "job/ops/tensor.h"

namespace ridgeline {

enum class OpClass : uint8_t {
  kOther,
  kGemm,
  kConvolution,
  kAttention,
  kNorm,
  kSoftmax,
  kElementwise,
  kReduction,
  kCopy,
  kEmbedding,
  kPooling,
  kLoss,
  kOptimizer,
  kCompiled,  // a fused kernel from Inductor
  kCommunication,
  kTransfer,  // between host and GPU
};
inline constexpr size_t kOpClassCount = static_cast<size_t>(OpClass::kTransfer) + 1;

std::string_view class_name(OpClass op_class);
inline bool is_matrix_class(OpClass op_class) {
  return op_class == OpClass::kGemm || op_class == OpClass::kConvolution ||
         op_class == OpClass::kAttention;
}

/// Names a tensor and its views within one step.
using TensorId = uint32_t;
inline constexpr TensorId kUnknownTensor = 0;  // which is unlike any other

/// A tensor as an op reads or writes it.
struct Operand {
  double elements = 0;
  Dtype dtype = Dtype::kUnknown;
  bool is_weight = false;  // or a weight's gradient: its size does not follow the batch
  TensorId id = kUnknownTensor;
  uint64_t shape = 0;  // a hash of the dimensions, in any order; 0 if unknown

  double bytes() const { return elements * element_bytes(dtype); }
};
Operand operand_of(const Tensor& tensor);
Operand weight_of(const Tensor& tensor);

/// Gives each operand the id of the first unused tensor that has as many elements.
void adopt_ids(std::vector<Operand>& operands, std::vector<Operand> tensors);

/// `batch` matmuls of an m x k matrix with a k x n one. A convolution is its implicit matmul;
/// attention is queries (m) by keys (n) at a head size (k).
struct Matmul {
  double batch = 1;
  double m = 0;
  double n = 0;
  double k = 0;
  // Which way the operands lie in memory. These are the defaults of a linear layer.
  bool a_runs_along_k = true;
  bool b_runs_along_k = true;

  double flop() const { return 2 * batch * m * n * k; }
};

/// Kinds of op within a class that run different kernels.
enum class Form : uint8_t {
  kPlain,
  kBatchStatistics,  // batch norm in training
  kBatchScale,       // batch norm in inference
  kDropout,          // dropout, or attention with it
  kSparse,           // a matmul with 2:4 weights
  kInt4,             // a matmul with packed 4-bit weights
};

/// The least that an op must do: its arithmetic, and each operand moved once.
struct Work {
  OpClass op_class = OpClass::kOther;
  Dtype dtype = Dtype::kUnknown;  // of the arithmetic
  double flop = 0;
  std::vector<Operand> reads;
  std::vector<Operand> writes;
  Matmul matmul;  // for the matrix classes
  Form form = Form::kPlain;
  bool is_backward = false;
  bool is_channels_last = false;
  bool is_strided = false;     // too irregular for vector loads
  bool has_slow_math = false;  // for each element, such as erf or a random number
  bool is_tuned = false;       // a serving library runs it, rather than PyTorch
  double experts = 1;          // among which a matmul's rows are routed; its batch is those reached

  // Sizes that do not follow the batch. The width is a row's, in a norm, a softmax or a reduction;
  // batch norm's channels; or the pixels of a convolution's result. It is 0 if unknown.
  double width = 0;
  double taps = 1;  // the pixels of a filter, of a pool's window, or of batch norm's image

  bool is_modelled() const { return !reads.empty() || !writes.empty(); }
  double bytes() const;
  /// The size of the largest operand.
  double elements() const;
};

/// How many of the experts get a row, if rows are routed evenly.
double experts_reached(double experts, double rows);

bool is_depthwise(const Work& work);
/// Whether it copies one floating-point type to another.
bool is_cast(const Work& work);
/// Gives the arithmetic and every floating-point operand this type.
void set_float_type(Work& work, Dtype dtype);

}  // namespace ridgeline
