#include "call.h"

#include <bit>

#include "allocations.h"
#include "bounds.h"
#include "device.h"
#include "layout.h"
#include "modes.h"

namespace ridgeline::replay {
namespace {

/// Each value's words begin with one of these, so that no two calls can spell the same.
enum class Kind {
  kNone,
  kInt,
  kDouble,
  kBool,
  kComplex,
  kString,
  kDevice,
  kTensor,
  kNumber,
  kSeed
};

c10::Device with_index(c10::Device device) {
  return device.has_index() ? device : c10::Device(device.type(), backend::current_index());
}

bool is_mask(const at::Tensor& tensor) {
  return tensor.scalar_type() == c10::kBool || tensor.scalar_type() == c10::kByte;
}

}  // namespace

std::optional<c10::Device> device_of(c10::ArrayRef<c10::IValue> arguments) {
  for (const c10::IValue& value : arguments) {
    std::optional<c10::Device> device;
    if (value.isTensor() && value.toTensor().defined()) device = value.toTensor().device();
    if (value.isDevice()) device = value.toDevice();
    if (value.isList()) device = device_of(value.toListRef());
    if (device && device->type() == backend::kType) return with_index(*device);
  }
  return std::nullopt;
}

bool Call::read(const c10::OperatorHandle& op, const Traits& traits,
                c10::ArrayRef<c10::IValue> arguments, c10::Device device, uint64_t settings) {
  if (!traits.may_be_owed || !ThreadMode::is_ordinary()) return false;
  if (traits.dropout_argument && arguments[*traits.dropout_argument].toDouble() != 0) return false;
  schema_ = &op.schema();
  traits_ = &traits;
  device_ = device;
  words_.clear();
  operands_.clear();
  operand_bytes_ = 0;

  add(reinterpret_cast<uintptr_t>(schema_), device.index(), settings);
  ThreadMode::now().describe(words_);
  size_t items = 0;
  for (const c10::IValue& value : arguments) {
    if (!value.isList()) continue;
    add(&value - arguments.data(), value.toListRef().size());
    items += value.toListRef().size();
  }
  if (items > kMaxListItems) return false;
  bool is_read = true;
  for_each_leaf(arguments, [&](Position position, const c10::IValue& value) {
    is_read = is_read && add_value(position, value);
  });
  add_overlaps();
  return is_read && operand_bytes_ <= kLargestOpBytes;
}

bool Call::add_value(Position position, const c10::IValue& value) {
  if (value.isTensor() && value.toTensor().defined()) return add_tensor(position, value.toTensor());
  if (value.isNone() || value.isTensor()) {
    add(Kind::kNone);
  } else if (value.isInt()) {
    add(Kind::kInt, value.toInt());
  } else if (value.isDouble()) {
    add(Kind::kDouble, std::bit_cast<uint64_t>(value.toDouble()));
  } else if (value.isBool()) {
    add(Kind::kBool, value.toBool());
  } else if (value.isComplexDouble()) {
    const c10::complex<double> number = value.toComplexDouble();
    add(Kind::kComplex);
    append_bytes(words_, &number, sizeof number);
  } else if (value.isString()) {
    add(Kind::kString);
    append_bytes(words_, value.toStringRef().data(), value.toStringRef().size());
  } else if (value.isDevice() && value.toDevice().type() == backend::kType) {
    add(Kind::kDevice);
    return with_index(value.toDevice()) == device_;
  } else {
    return false;  // such as a generator, a storage, a stream or another type of device
  }
  return true;
}

bool Call::add_tensor(Position position, const at::Tensor& tensor) {
  if (!is_plain(tensor)) return false;
  if (tensor.device() != device_ || tensor.unsafeGetTensorImpl()->is_wrapped_number())
    return add_number(position, tensor);
  if (position.item >= 0 && is_mask(tensor) && !traits_->has_static_results) return false;
  if (tensor.numel() > 0 && !is_allocators(tensor.storage())) return false;
  add(Kind::kTensor);
  append_layout(words_, tensor);
  operands_.push_back({position, &tensor});
  operand_bytes_ += std::min(tensor.numel() * tensor.element_size(),
                             static_cast<int64_t>(tensor.storage().nbytes()));
  return true;
}

bool Call::add_number(Position position, const at::Tensor& tensor) {
  if (!tensor.is_cpu() || tensor.dim() != 0 || traits_->writes[position.value]) return false;
  if (traits_->dropout_argument && is_dropout_seed(schema_->arguments()[position.value])) {
    add(Kind::kSeed);
    return true;
  }
  add(Kind::kNumber, tensor.scalar_type(), tensor.unsafeGetTensorImpl()->is_wrapped_number());
  append_bytes(words_, address_of(tensor), tensor.itemsize());
  return true;
}

/// Some ops lay out their results by whether their operands share a storage, or refuse such
/// operands. The long lists of `cat` and the foreach ops are spared the search.
void Call::add_overlaps() {
  constexpr size_t kMaxOperands = 16;
  if (operands_.size() > kMaxOperands) return;
  for (size_t later = 1; later < operands_.size(); ++later) {
    for (size_t earlier = 0; earlier < later; ++earlier) {
      const at::Tensor& one = *operands_[earlier].tensor;
      const at::Tensor& other = *operands_[later].tensor;
      if (one.is_alias_of(other)) add(earlier, later, address_of(other) - address_of(one));
    }
  }
}

}  // namespace ridgeline::replay
