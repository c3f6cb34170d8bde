#pragma once

#include <string_view>

#include "ridgeline/gpu.h"

namespace ridgeline {

/// Changes one field, from "KEY=VALUE"; a value such as "2x" multiplies. What follows from the
/// field changes with it: more SMs bring their arithmetic, and a faster unit draws its watts in
/// proportion. Throws `Error`.
void set_field(Gpu& gpu, std::string_view setting);

/// Throws `Error` for the likes of "fp4_tflops=2x" on a GPU that has none, which changes nothing.
void refuse_multiple_of_nothing(const Gpu& gpu, std::string_view setting);

}  // namespace ridgeline
