// Ops that only move data: copies, casts, concatenation, lookups and resampling.

#include "base/text.h"
#include "job/ops/models/models.h"

namespace ridgeline {
namespace {

Work copy(Operand from, Operand to) { return {OpClass::kCopy, to.dtype, 0, {from}, {to}}; }

std::optional<Work> concatenate(const OpFacts& op) {
  Work work{OpClass::kCopy, op.list_dtype};
  double elements = 0;
  for (const Tensor& part : op.arguments[0].tensors) {
    work.reads.push_back({part.stored_elements(), op.list_dtype});
    elements += part.elements();
  }
  if (elements == 0) return std::nullopt;
  work.writes = {{elements, op.list_dtype}};
  return work;
}

/// Rows that are picked twice come from the cache, so no more than the table is read.
Work look_up(const Tensor& table, const Tensor& indices, double picked, double written) {
  const Operand rows{std::min(picked, table.stored_elements()), table.dtype};
  return {
      OpClass::kEmbedding, table.dtype, 0, {rows, operand_of(indices)}, {{written, table.dtype}}};
}

Work scatter(const Tensor& source, const Tensor& indices, double touched) {
  return {OpClass::kEmbedding,
          source.dtype,
          touched,
          {operand_of(source), operand_of(indices)},
          {{touched, source.dtype}}};
}

std::optional<Work> indexed(const OpFacts& op, const Tensor& first) {
  const Tensor* second = op.tensor(1);
  const Tensor* third = op.tensor(2);
  if (op.name == "gather" && third != nullptr) {
    return look_up(first, *third, third->elements(), third->elements());
  }
  if (op.name == "index_select" && third != nullptr) {
    const double rows = std::max(1.0, first.dim(static_cast<int>(op.value(1, 0, 0))));
    const double picked = first.elements() / rows * third->elements();
    return look_up(first, *third, picked, picked);
  }
  if (op.name.starts_with("_embedding_bag") && second != nullptr && third != nullptr) {
    const double picked = second->elements() * first.dim(-1);
    if (!contains(op.name, "backward")) {
      return look_up(first, *second, picked, third->elements() * first.dim(-1));
    }
    return scatter(first, *second, std::min(picked, op.value(5, 0, 1e9) * first.dim(-1)));
  }
  if (op.name == "embedding_dense_backward" && second != nullptr) {
    return scatter(first, *second, std::min(first.elements(), op.value(2, 0, 1e9) * first.dim(-1)));
  }
  if (contains_any(op.name, {"scatter", "index_add", "index_copy"}) && third != nullptr &&
      op.tensor(3) != nullptr && !contains(op.name, "::")) {
    return scatter(*op.tensor(3), *third, std::min(first.elements(), op.tensor(3)->elements()));
  }
  if (op.name == "_index_put_impl_" && third != nullptr) {
    return copy(operand_of(*third), {std::min(first.elements(), third->elements()), first.dtype});
  }
  return std::nullopt;
}

std::optional<Work> resample(const OpFacts& op, const Tensor& input) {
  const bool is_backward = op.name.ends_with("backward");
  const std::vector<double>& size = op.values(is_backward ? 2 : 1);
  if (size.empty()) return std::nullopt;
  double elements = is_backward ? 1 : input.dim(0) * input.dim(1);
  for (const double extent : size) elements *= std::max(extent, 0.0);
  return copy(operand_of(input), {elements, input.dtype});
}

}  // namespace

std::optional<Work> model_movement(const OpFacts& op) {
  if (is_one_of(op.name, {"cat", "_cat"}) && !op.arguments.empty()) return concatenate(op);
  const Tensor* first = op.tensor(0);
  if (first == nullptr) return std::nullopt;
  if (op.name == "copy_" && op.tensor(1) != nullptr) {
    return copy(operand_of(*op.tensor(1)), operand_of(*first));
  }
  if (is_one_of(op.name, {"roll", "flip", "_local_scalar_dense"})) {
    return copy(operand_of(*first), operand_of(*first));
  }
  if (op.name.starts_with("upsample_")) return resample(op, *first);
  return indexed(op, *first);
}

}  // namespace ridgeline
