#include "job/ops/work.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace ridgeline {

std::string_view class_name(OpClass op_class) {
  constexpr std::array<std::string_view, kOpClassCount> kNames{
      "other",       "gemm",      "convolution",   "attention", "norm",    "softmax",
      "elementwise", "reduction", "copy",          "embedding", "pooling", "loss",
      "optimizer",   "compiled",  "communication", "transfer"};
  return kNames[static_cast<size_t>(op_class)];
}

Operand operand_of(const Tensor& tensor) {
  uint64_t shape = 1;
  for (const int64_t size : tensor.dims) {
    const uint64_t mixed = static_cast<uint64_t>(size) * 0x9E3779B97F4A7C15U;
    shape += mixed ^ (mixed >> 29);
  }
  return {.elements = tensor.stored_elements(), .dtype = tensor.dtype, .shape = shape};
}

Operand weight_of(const Tensor& tensor) {
  Operand operand = operand_of(tensor);
  operand.is_weight = true;
  return operand;
}

void adopt_ids(std::vector<Operand>& operands, std::vector<Operand> tensors) {
  for (Operand& operand : operands) {
    const auto same = std::ranges::find(tensors, operand.elements, &Operand::elements);
    if (same == tensors.end()) continue;
    operand.id = same->id;
    tensors.erase(same);
  }
}

double experts_reached(double experts, double rows) {
  return std::max(1.0, std::round(experts * (1 - std::pow(1 - 1 / experts, rows))));
}

bool is_depthwise(const Work& work) {
  return work.op_class == OpClass::kConvolution && work.matmul.batch > 1 && work.matmul.n <= 2;
}

bool is_cast(const Work& work) {
  return work.op_class == OpClass::kCopy && work.reads.size() == 1 && work.writes.size() == 1 &&
         is_float(work.reads[0].dtype) && is_float(work.writes[0].dtype) &&
         work.reads[0].dtype != work.writes[0].dtype;
}

void set_float_type(Work& work, Dtype dtype) {
  work.dtype = dtype;
  for (std::vector<Operand>* operands : {&work.reads, &work.writes}) {
    for (Operand& operand : *operands) {
      if (is_float(operand.dtype) || operand.dtype == Dtype::kUnknown) operand.dtype = dtype;
    }
  }
}

double Work::bytes() const {
  double total = 0;
  for (const Operand& operand : reads) total += operand.bytes();
  for (const Operand& operand : writes) total += operand.bytes();
  return total;
}

double Work::elements() const {
  double most = 0;
  for (const Operand& operand : reads) most = std::max(most, operand.elements);
  for (const Operand& operand : writes) most = std::max(most, operand.elements);
  return most;
}

}  // namespace ridgeline
