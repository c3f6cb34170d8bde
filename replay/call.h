// One call of an operator, as the job has just made it.
#pragma once

#include <ATen/core/stack.h>

#include <vector>

#include "operators.h"

namespace ridgeline::replay {

/// Where a tensor is among an op's arguments or its results.
struct Position {
  uint32_t value = 0;
  int32_t item = -1;  // if that value is a list

  const c10::IValue& in(c10::ArrayRef<c10::IValue> values) const {
    return item < 0 ? values[value] : values[value].toListRef()[static_cast<size_t>(item)];
  }
};

/// Calls `visit(position, value)` for each value that is no list, and each item of one that is.
template <typename Visit>
void for_each_leaf(c10::ArrayRef<c10::IValue> values, const Visit& visit) {
  for (uint32_t index = 0; index < values.size(); ++index) {
    if (!values[index].isList()) {
      visit(Position{index}, values[index]);
      continue;
    }
    int32_t item = 0;
    for (const c10::IValue& value : values[index].toListRef())
      visit(Position{index, item++}, value);
  }
}

/// The first device of the engine's type that the arguments name or lie on.
std::optional<c10::Device> device_of(c10::ArrayRef<c10::IValue> arguments);

/// All that decides what a call launches, but for the addresses: the operator, the modes, each
/// scalar, and each tensor's layout.
using Words = std::vector<uint64_t>;

/// It is filled anew for each call, and points into the dispatcher's stack.
class Call {
 public:
  /// A tensor on the device. One of a single number on the CPU counts as a scalar.
  struct Operand {
    Position position;
    const at::Tensor* tensor;
  };

  /// False if the call cannot be put into words, or is too large to gain from a graph.
  bool read(const c10::OperatorHandle& op, const Traits& traits,
            c10::ArrayRef<c10::IValue> arguments, c10::Device device, uint64_t settings);

  const Words& words() const { return words_; }
  const std::vector<Operand>& operands() const { return operands_; }

 private:
  bool add_value(Position position, const c10::IValue& value);
  bool add_tensor(Position position, const at::Tensor& tensor);
  bool add_number(Position position, const at::Tensor& tensor);
  void add_bytes(const void* data, size_t bytes);
  void add_overlaps();

  template <typename... Integers>
  void add(Integers... integers) {
    (words_.push_back(static_cast<uint64_t>(integers)), ...);
  }

  const c10::FunctionSchema* schema_ = nullptr;
  const Traits* traits_ = nullptr;
  c10::Device device_ = c10::kCPU;
  Words words_;
  std::vector<Operand> operands_;
  int64_t operand_bytes_ = 0;
};

}  // namespace ridgeline::replay
