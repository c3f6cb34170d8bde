// An op's arguments and results, as they lie on the dispatcher's stack.
#pragma once

#include <ATen/core/stack.h>
#include <c10/core/CPUAllocator.h>

#include <cstring>

#include "layout.h"

namespace ridgeline::replay {

/// Where a tensor is among an op's arguments or its results.
struct Position {
  uint32_t value = 0;
  int32_t item = -1;  // if that value is a list

  const c10::IValue& in(c10::ArrayRef<c10::IValue> values) const {
    return item < 0 ? values[value] : values[value].toListRef()[static_cast<size_t>(item)];
  }

  void put(at::Tensor tensor, c10::IValue* values) const {
    if (item < 0)
      values[value] = std::move(tensor);
    else
      values[value].toList().set(static_cast<size_t>(item), std::move(tensor));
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

/// Appends copies that share no list with the originals.
inline void append_copies(c10::ArrayRef<c10::IValue> values, torch::jit::Stack& stack) {
  for (const c10::IValue& value : values)
    stack.push_back(value.isList() ? c10::IValue(value.toList().copy()) : value);
}

/// Of a single number on the CPU, which the job may go on to change.
inline at::Tensor copy_of_number(const at::Tensor& number) {
  const c10::Storage storage(c10::Storage::use_byte_size_t(), number.itemsize(),
                             c10::GetCPUAllocator());
  std::memcpy(address_of(storage), address_of(number), number.itemsize());
  at::Tensor copy = Layout::of(number).over(storage, 0);
  copy.unsafeGetTensorImpl()->set_wrapped_number(number.unsafeGetTensorImpl()->is_wrapped_number());
  return copy;
}

inline bool is_defined_tensor(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined();
}

}  // namespace ridgeline::replay
