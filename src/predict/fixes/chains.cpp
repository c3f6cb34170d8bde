#include "predict/fixes/chains.h"

#include "base/lists.h"
#include "base/text.h"

namespace ridgeline {
namespace {

constexpr double kMuchSmaller = 1.0 / 16;

/// A tensor's fp8 scale must be known before any of it is cast, so no loop can hold both.
bool is_fusable(const Op& op) {
  return op.is_modelled() && !is_matrix_class(op.work->op_class) && op.name != "amax" &&
         !contains(op.name, "embedding_bag");
}

/// A weight's cast, or a bias's gradient: a loop of its own, which interrupts no other.
bool stands_alone(const Op& op, const Shapes& weights) {
  const Work& work = *op.work;
  return (is_cast(work) && (work.reads[0].is_weight || weights.contains(work.reads[0].shape))) ||
         (op.pass == Pass::kBackward && work.op_class == OpClass::kReduction &&
          !work.writes.empty() && work.writes[0].elements < work.elements() / 512);
}

void settle(Chain& chain, const std::vector<Op>& ops) {
  double size = 0;
  for (const size_t i : chain.ops) size = std::max(size, ops[i].work->elements());
  const auto is_large = [size](const Operand& operand) {
    return operand.elements > kMuchSmaller * size;
  };

  Work& fused = chain.work;
  fused.op_class = OpClass::kCompiled;
  std::optional<Operand> second_input;
  std::vector<Operand> kept;  // besides the result: masks, and the residual stream before a norm
  bool reads_twice = false;
  bool has_joined = false;
  for (const size_t i : chain.ops) {
    const Work& work = *ops[i].work;
    if (work.elements() <= kMuchSmaller * size) continue;
    const bool is_first = fused.reads.empty() && fused.writes.empty();
    const bool needs_its_input =
        work.is_backward && (work.op_class == OpClass::kNorm || work.op_class == OpClass::kSoftmax);
    size_t inputs = 0;
    for (const Operand& operand : work.reads) {
      if (!is_large(operand)) continue;
      if (is_first || (inputs > 0 && (needs_its_input || operand.dtype == Dtype::kBool))) {
        fused.reads.push_back(operand);
      } else if (inputs > 0 && (!second_input || operand.bytes() < second_input->bytes())) {
        second_input = operand;
      }
      ++inputs;
    }
    if (work.op_class == OpClass::kNorm && has_joined && !work.is_backward)
      append(kept, fused.writes);
    has_joined = inputs > 1 && work.op_class == OpClass::kElementwise;
    if (work.writes.size() > 1) kept.push_back({work.writes[1].elements, Dtype::kInt8});
    if (!work.writes.empty()) fused.writes = {work.writes[0]};
    fused.dtype = work.dtype;

    // A reduction over the batch takes a pass for its sums, in two stages, before the one that uses
    // them.
    if (work.form == Form::kBatchStatistics) reads_twice = true;
    if (work.form == Form::kBatchStatistics ||
        (work.is_backward && work.op_class == OpClass::kNorm))
      chain.kernels += 3;
    if (work.op_class == OpClass::kReduction && chain.ops.size() == 1) ++chain.kernels;
  }
  if (reads_twice) append(fused.reads, fused.reads);
  if (second_input) fused.reads.push_back(*second_input);
  append(fused.writes, std::move(kept));
  if (!fused.is_modelled()) fused.writes = {{1, Dtype::kFp32}};
}

}  // namespace

std::vector<Chain> find_chains(const std::vector<Op>& ops, const std::vector<bool>& may_fuse,
                               const Shapes& weights) {
  std::vector<Chain> chains;
  size_t open = kNone;
  double open_size = 0;
  for (size_t i = 0; i < ops.size(); ++i) {
    const Op& op = ops[i];
    if (!op.launches()) continue;
    if (!may_fuse[i] || !is_fusable(op)) {
      open = kNone;
      continue;
    }
    if (stands_alone(op, weights)) {
      chains.push_back({{i}});
      continue;
    }
    const double size = op.work->elements();
    // Halves count as the same loop, as in a rotary embedding. A small op opens a large one's
    // chain.
    const bool same_loop = size <= kMuchSmaller * open_size || open_size <= kMuchSmaller * size ||
                           size == open_size || 2 * size == open_size || size == 2 * open_size;
    if (open == kNone || !same_loop || ops[chains[open].ops.back()].pass != op.pass) {
      open = chains.size();
      open_size = 0;
      chains.emplace_back();
    }
    chains[open].ops.push_back(i);
    open_size = std::max(open_size, size);
  }
  for (Chain& chain : chains) settle(chain, ops);
  return chains;
}

}  // namespace ridgeline
