// Takes tensors from the host to the device without ending the stretch or waiting for the device.
//
// The values are read at once, into new memory that no owed op can touch. A blocking copy also
// promises that all earlier work is done. ATen's ops on the default stream cannot tell whether it
// is, so that wait is put off until anything else reaches the device, and is mostly never needed.
#pragma once

#include <atomic>

#include "device.h"
#include "layout.h"

namespace ridgeline::replay {

/// Whether the tensor is on the host, and is no larger than this as `dtype`.
bool is_uploadable(const at::Tensor& tensor, c10::ScalarType dtype, int64_t max_bytes);

/// Laid out and converted as by a blocking `to`. It needs the engine's turn.
at::Tensor upload(const at::Tensor& tensor, c10::ScalarType dtype, Device& device);

/// The shape that an op's indices broadcast to. Nothing if one is a mask, or if they do not.
std::optional<c10::DimVector> shape_of_indices(c10::ArrayRef<c10::IValue> indices);

/// The wait of the latest blocking upload. All but `is_owed` need the engine's turn.
class PostponedWait {
 public:
  bool is_owed() const { return is_owed_; }
  void owe() { is_owed_ = needs_mark_ = true; }
  void forget() { is_owed_ = needs_mark_ = false; }

  /// Once all the work before that upload has been queued.
  void mark(Device& device) {
    if (std::exchange(needs_mark_, false)) device.mark();
  }

  void pay(Device& device) {
    mark(device);
    if (is_owed_) device.wait_for_mark();
    is_owed_ = false;
  }

 private:
  std::atomic<bool> is_owed_ = false;
  bool needs_mark_ = false;
};

}  // namespace ridgeline::replay
