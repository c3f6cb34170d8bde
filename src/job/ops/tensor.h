#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace ridgeline {

enum class Dtype : uint8_t {
  kUnknown,
  kBool,
  kInt4,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFp4,
  kFp8,
  kFp16,
  kBf16,
  kTf32,  // fp32 in memory, rounded inside the tensor cores
  kFp32,
  kFp64,
  kComplex64,
};

/// Reads the names that PyTorch writes: "float", "c10::BFloat16", "long int", "Long".
Dtype parse_dtype(std::string_view name);
std::string_view dtype_name(Dtype dtype);
/// An unknown type is taken for fp32, which it is in traces too old to record types.
double element_bytes(Dtype dtype);
inline bool is_float(Dtype dtype) { return dtype >= Dtype::kFp4; }
inline bool is_half(Dtype dtype) { return dtype == Dtype::kFp16 || dtype == Dtype::kBf16; }

struct Tensor {
  std::vector<int64_t> dims;
  std::vector<int64_t> strides;  // empty if not recorded
  Dtype dtype = Dtype::kUnknown;

  double elements() const;
  /// Elements that exist in memory: an expanded dimension, with stride 0, counts once.
  double stored_elements() const;
  double bytes() const { return stored_elements() * element_bytes(dtype); }
  /// Negative indices count from the end. A dimension that does not exist has size 1.
  double dim(int index) const;
  int rank() const { return static_cast<int>(dims.size()); }
  bool is_channels_last() const;
};

/// One recorded argument of an op.
struct Argument {
  std::vector<Tensor> tensors;  // one for a tensor; several for a list of them
  std::vector<double> values;   // a scalar or a list of them, if recorded; True is 1
  bool is_list = false;         // of tensors, whether or not their shapes were recorded
};

}  // namespace ridgeline
