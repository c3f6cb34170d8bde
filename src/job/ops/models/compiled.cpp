// Inductor's Triton kernels. Their arguments are every buffer that they touch, outputs last, and
// then the sizes of their loops.

#include "base/lists.h"
#include "base/text.h"
#include "job/ops/models/models.h"

namespace ridgeline {

namespace {

/// The product of the loop sizes, or 0. Other scalars, such as seed offsets, can stand before them
/// and a loop may be tiled, so the longest run that gives some buffer's size is taken.
double iterations_of(const OpFacts& op) {
  if (!contains_any(op.name, {"triton_poi", "triton_red", "triton_per"})) return 0;
  const size_t loops = contains(op.name, "triton_poi") ? 1 : 2;
  double product = 1;
  double iterations = 0;
  for (size_t i = op.arguments.size(); i-- > 0 && !op.values(i).empty();) {
    product *= op.value(i, 0, 1);
    const bool fills_a_buffer = any_in(op.arguments, [product](const Argument& argument) {
      return !argument.tensors.empty() && argument.tensors[0].elements() == product;
    });
    if (fills_a_buffer || op.arguments.size() - i <= loops) iterations = product;
    if (op.arguments.size() - i > loops + 2) break;
  }
  return iterations;
}

}  // namespace

std::optional<Work> model_compiled(const OpFacts& op) {
  if (!op.name.starts_with("triton_")) return std::nullopt;
  const double iterations = iterations_of(op);
  Work work{OpClass::kCompiled};
  for (size_t i = 0; i < op.arguments.size(); ++i) {
    if (op.tensor(i) == nullptr) continue;
    Operand operand = operand_of(*op.tensor(i));
    // A table or a cache is passed whole, though the loop visits only a part.
    if (iterations > 0) operand.elements = std::min(operand.elements, iterations);
    work.reads.push_back(operand);
  }
  if (work.reads.empty()) return std::nullopt;
  work.writes = {work.reads.back()};
  work.reads.pop_back();
  work.dtype = work.writes[0].dtype;
  work.flop = work.elements();
  return work;
}

}  // namespace ridgeline
