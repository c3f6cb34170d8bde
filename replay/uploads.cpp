#include "uploads.h"

#include <ATen/ExpandUtils.h>

namespace ridgeline::replay {

bool is_uploadable(const at::Tensor& tensor, c10::ScalarType dtype, int64_t max_bytes) {
  return tensor.defined() && tensor.is_cpu() && is_plain(tensor) && tensor.numel() > 0 &&
         address_of(tensor.storage()) != nullptr &&
         tensor.numel() <= max_bytes / static_cast<int64_t>(c10::elementSize(dtype));
}

at::Tensor upload(const at::Tensor& tensor, c10::ScalarType dtype, Device& device) {
  const bool is_ready = tensor.scalar_type() == dtype && tensor.is_non_overlapping_and_dense();
  const at::Tensor dense =
      is_ready ? tensor : tensor.to(dtype, /*non_blocking=*/false, /*copy=*/true);
  const Layout layout = Layout::of(dense);
  // Not by `new_storage`, so that the engine makes room if memory is short.
  const c10::Storage storage(c10::Storage::use_byte_size_t(),
                             static_cast<size_t>(layout.data_bytes()), &backend::allocator(),
                             /*resizable=*/true);
  device.upload({address_of(dense), address_of(storage), layout.data_bytes()});
  return layout.over(storage, 0);
}

std::optional<c10::DimVector> shape_of_indices(c10::ArrayRef<c10::IValue> indices) {
  c10::DimVector shape;
  for (const c10::IValue& value : indices) {
    if (!value.isTensor() || !value.toTensor().defined()) continue;
    const at::Tensor& index = value.toTensor();
    if (index.scalar_type() != c10::kLong && index.scalar_type() != c10::kInt) return std::nullopt;
    try {
      shape = at::infer_size_dimvector(shape, index.sizes());
    } catch (const c10::Error&) {
      return std::nullopt;  // the op has its own words for that
    }
  }
  return shape;
}

}  // namespace ridgeline::replay
