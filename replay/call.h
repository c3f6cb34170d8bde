// One call of an operator, as the job has just made it.
#pragma once

#include "operators.h"
#include "stack.h"
#include "words.h"

namespace ridgeline::replay {

/// The first device of the engine's type that the arguments name or lie on.
std::optional<c10::Device> device_of(c10::ArrayRef<c10::IValue> arguments);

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

  /// All that decides what it launches, but for the addresses: the operator, the modes, each
  /// scalar, and each tensor's layout.
  const Words& words() const { return words_; }
  const std::vector<Operand>& operands() const { return operands_; }

 private:
  bool add_value(Position position, const c10::IValue& value);
  bool add_tensor(Position position, const at::Tensor& tensor);
  bool add_number(Position position, const at::Tensor& tensor);
  void add_overlaps();

  template <typename... Integers>
  void add(Integers... integers) {
    append(words_, integers...);
  }

  const c10::FunctionSchema* schema_ = nullptr;
  const Traits* traits_ = nullptr;
  c10::Device device_ = c10::kCPU;
  Words words_;
  std::vector<Operand> operands_;
  int64_t operand_bytes_ = 0;
};

}  // namespace ridgeline::replay
