#include "job/program/data_flow.h"

#include <algorithm>
#include <unordered_map>

namespace ridgeline {
namespace {

std::vector<const Op*> pointers_to(const std::vector<Op>& ops) {
  std::vector<const Op*> pointers;
  pointers.reserve(ops.size());
  for (const Op& op : ops) pointers.push_back(&op);
  return pointers;
}

}  // namespace

DataFlow::DataFlow(const Program& program) : DataFlow(pointers_to(program.ops)) {}

DataFlow::DataFlow(std::span<const Op* const> ops) {
  std::unordered_map<TensorId, size_t> latest;
  const auto define = [&](const Operand& operand, size_t writer) {
    const size_t value = values_.size();
    values_.push_back({operand, writer, {}, value});
    if (operand.id != kUnknownTensor) latest[operand.id] = value;
    return value;
  };
  static const Work no_work;
  for (size_t op = 0; op < ops.size(); ++op) {
    const Work& work = ops[op]->launches() ? *ops[op]->work : no_work;
    for (const Operand& read : work.reads) {
      const auto found = latest.find(read.id);
      operands_.push_back(found != latest.end() ? found->second : define(read, kNone));
      values_[operands_.back()].readers.push_back(op);
    }
    starts_.push_back(operands_.size());
    for (const Operand& write : work.writes) {
      const size_t value = operands_.emplace_back(define(write, op));
      // A cast that keeps its input's id replaces the tensor, but needs memory of its own.
      for (size_t i = 0; i < work.reads.size() && write.id != kUnknownTensor; ++i) {
        if (work.reads[i].id == write.id && work.reads[i].dtype == write.dtype)
          values_[value].storage = values_[reads(op)[i]].storage;
      }
    }
    starts_.push_back(operands_.size());
  }
}

std::vector<size_t> DataFlow::last_uses() const {
  std::vector<size_t> last(values_.size());
  for (const Value& value : values_)
    last[value.storage] =
        std::max(last[value.storage], value.readers.empty() ? value.writer : value.readers.back());
  return last;
}

}  // namespace ridgeline
