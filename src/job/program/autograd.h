#pragma once

#include "base/text.h"
#include "job/program/program.h"

// What autograd keeps of a forward op for the backward pass.
namespace ridgeline {

inline bool keeps_inputs(const Op& op) {
  const OpClass kind = op.work->op_class;
  return op.saves_inputs || is_matrix_class(kind) || kind == OpClass::kNorm ||
         kind == OpClass::kPooling ||
         contains_any(op.name, {"gelu", "silu", "pow", "hardswish", "hardtanh", "leaky", "mish"}) ||
         (op.name == "aten::mul" && op.work->reads.size() > 1);
}

inline bool keeps_result(const Op& op) {
  return op.is(OpClass::kSoftmax) || op.is(OpClass::kAttention) ||
         contains_any(op.name, {"clamp_min", "relu", "tanh", "sigmoid", "aten::exp", "rnn"});
}

}  // namespace ridgeline
