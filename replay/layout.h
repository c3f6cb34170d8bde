// How a tensor's elements lie in memory, apart from where that memory is.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/DimVector.h>

namespace ridgeline::replay {

/// Kernels choose their loads, and so their order of rounding, by an address modulo this.
constexpr int64_t kAlignmentBytes = 16;

struct Layout {
  caffe2::TypeMeta dtype;
  c10::DimVector sizes;
  c10::DimVector strides;

  static Layout of(const at::Tensor& tensor) {
    return {tensor.dtype(), c10::DimVector(tensor.sizes()), c10::DimVector(tensor.strides())};
  }

  static Layout of_bytes(int64_t bytes) {
    return {caffe2::TypeMeta::Make<uint8_t>(), {bytes}, {1}};
  }

  bool describes(const at::Tensor& tensor) const {
    return tensor.dtype() == dtype && tensor.sizes().equals(sizes) &&
           tensor.strides().equals(strides);
  }

  int64_t element_bytes() const { return static_cast<int64_t>(dtype.itemsize()); }

  int64_t data_bytes() const { return c10::multiply_integers(sizes) * element_bytes(); }

  /// From the first element to the end of the last, with any gaps.
  int64_t span_bytes() const {
    if (data_bytes() == 0) return 0;
    int64_t last = 0;
    for (size_t axis = 0; axis < sizes.size(); ++axis) last += (sizes[axis] - 1) * strides[axis];
    return (last + 1) * element_bytes();
  }

  at::Tensor over(c10::Storage storage, int64_t offset_bytes) const {
    const c10::DispatchKeySet keys(storage.device_type() == c10::kCUDA ? c10::DispatchKey::CUDA
                                                                       : c10::DispatchKey::CPU);
    at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, dtype);
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(c10::IntArrayRef(sizes), strides,
                                                        offset_bytes / element_bytes());
    return tensor;
  }
};

inline char* address_of(const c10::Storage& storage) {
  return static_cast<char*>(storage.data_ptr().get());
}

inline int64_t offset_bytes_of(const at::Tensor& tensor) {
  return tensor.storage_offset() * tensor.element_size();
}

inline char* address_of(const at::Tensor& tensor) {
  return address_of(tensor.storage()) + offset_bytes_of(tensor);
}

/// By value, since PyTorch 2.4 cannot ask this of a constant.
inline uint64_t bits_of(c10::DispatchKeySet keys) { return keys.raw_repr(); }

/// Dense and strided, with no subclass, names, lazy conjugate or other meaning laid over its data.
inline bool is_plain(const at::Tensor& tensor) {
  constexpr auto kPlain = c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                          c10::autocast_dispatch_keyset |
                          c10::DispatchKeySet({c10::DispatchKey::CPU, c10::DispatchKey::CUDA});
  return (bits_of(tensor.key_set()) & ~bits_of(kPlain)) == 0 && tensor.has_storage();
}

}  // namespace ridgeline::replay
