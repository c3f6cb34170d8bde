#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "job/ops/tensor.h"

namespace ridgeline {

/// An op's arguments as the profiler wrote them: four parallel JSON lists, any of them absent.
/// They are kept as text because few of a trace's millions are distinct, and fewer are needed.
struct InputsText {
  std::string_view dims;     // [[8, 512], [], [[4], [4]]]
  std::string_view types;    // ["float", "Scalar", "TensorList"]
  std::string_view strides;  // [[512, 1], [], [[1], [1]]]
  std::string_view values;   // ["", "0.5", ""]
};

/// Joins the lists into one string for interning.
void pack_inputs(const InputsText& text, std::string& packed);
/// False before PyTorch 2.1, which kept no scalar arguments.
bool records_values(std::string_view packed);
/// Nothing, if any tensor is larger than a machine could hold.
std::vector<Argument> unpack_inputs(std::string_view packed);

}  // namespace ridgeline
