#pragma once

#include <cstdint>

#include "decode/timeline/timeline.h"

namespace ridgeline {

/// The sizes of a model's parameters, learnt from their gradients, since an optimiser's long
/// lists of tensors record no shapes.
class Parameters {
 public:
  explicit Parameters(const Timeline& timeline);

  /// The elements that a multi-tensor kernel covers with a grid of `blocks`. Each block takes a
  /// chunk of one tensor, so the grid tells which share of the parameters a call updates. With no
  /// grid it is taken to update them all. 0 if the trace has no gradients.
  double elements_in_blocks(uint32_t blocks) const;

 private:
  // All for one optimiser step.
  double elements_ = 0;
  double chunks_ = 0;
  double tensors_ = 0;
  double small_tensors_ = 0;  // those of one chunk
  double small_elements_ = 0;
};

}  // namespace ridgeline
