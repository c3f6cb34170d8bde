#include "job/ops/tensor.h"

#include <array>

#include "base/text.h"

namespace ridgeline {
namespace {

struct DtypeFacts {
  std::string_view name;
  double bytes;
};
// In the order of the enum.
constexpr std::array<DtypeFacts, 15> kDtypes{{{"?", 4},
                                              {"bool", 1},
                                              {"int4", 0.5},
                                              {"int8", 1},
                                              {"int16", 2},
                                              {"int32", 4},
                                              {"int64", 8},
                                              {"fp4", 0.5},
                                              {"fp8", 1},
                                              {"fp16", 2},
                                              {"bf16", 2},
                                              {"tf32", 4},
                                              {"fp32", 4},
                                              {"fp64", 8},
                                              {"complex64", 8}}};

}  // namespace

Dtype parse_dtype(std::string_view name) {
  const std::string lower = lower_case(without_prefix(name, "c10::"));
  if (lower == "float") return Dtype::kFp32;
  if (lower == "bfloat16") return Dtype::kBf16;
  if (lower == "half") return Dtype::kFp16;
  if (lower == "double") return Dtype::kFp64;
  if (lower == "bool") return Dtype::kBool;
  if (lower.starts_with("float8")) return Dtype::kFp8;
  if (lower.starts_with("float4")) return Dtype::kInt8;  // shapes count pairs, a byte each
  if (lower.starts_with("complex")) return Dtype::kComplex64;
  if (contains(lower, "long") || lower == "__int64") return Dtype::kInt64;
  if (contains(lower, "short")) return Dtype::kInt16;
  if (contains_any(lower, {"char", "byte", "int8"})) return Dtype::kInt8;
  if (lower == "int" || lower == "unsigned int") return Dtype::kInt32;
  return Dtype::kUnknown;
}

std::string_view dtype_name(Dtype dtype) { return kDtypes[static_cast<size_t>(dtype)].name; }
double element_bytes(Dtype dtype) { return kDtypes[static_cast<size_t>(dtype)].bytes; }

double Tensor::elements() const {
  double count = 1;
  for (const int64_t size : dims) count *= static_cast<double>(size);
  return count;
}

double Tensor::stored_elements() const {
  if (strides.size() != dims.size()) return elements();
  double count = 1;
  for (size_t i = 0; i < dims.size(); ++i) {
    if (strides[i] != 0 || dims[i] == 0) count *= static_cast<double>(dims[i]);
  }
  return count;
}

double Tensor::dim(int index) const {
  if (index < 0) index += rank();
  return index < 0 || index >= rank() ? 1 : static_cast<double>(dims[static_cast<size_t>(index)]);
}

bool Tensor::is_channels_last() const {
  return rank() >= 4 && strides.size() == dims.size() && dims[1] > 1 && strides[1] == 1 &&
         strides.back() > 1;
}

}  // namespace ridgeline
