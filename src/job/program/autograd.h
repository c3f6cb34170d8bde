#pragma once

#include "base/text.h"
#include "job/program/program.h"

// What autograd keeps of a forward op for the backward pass.
namespace ridgeline {

inline bool keeps_inputs(const Op& op) {
  const OpClass kind = op.work->op_class;
  return is_matrix_class(kind) || kind == OpClass::kNorm || kind == OpClass::kPooling ||
         contains_any(op.name, {"gelu", "silu", "pow", "hardswish", "hardtanh", "leaky", "mish"}) ||
         (op.name == "aten::mul" && op.work->reads.size() > 1);
}

/// A dropout's mask or a pool's indices, among the results of `work`.
inline bool is_mask(const Work& work, const Operand& result) {
  return &result != work.writes.data() && !is_float(result.dtype);
}

inline bool keeps_result(const Op& op) {
  return (op.is(OpClass::kSoftmax) && !op.is_overwritten) || op.is(OpClass::kAttention) ||
         contains_any(op.name,
                      {"clamp_min", "relu", "tanh", "sigmoid", "aten::exp", "sqrt", "rnn"});
}

}  // namespace ridgeline
