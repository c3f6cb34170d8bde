#pragma once

namespace ridgeline {

/// Every fitted number in the model. constants.def says what each means.
struct Constants {
#define CONSTANT(name, estimate, fitted) double name = fitted;
#define FIXED(name, value, source)
#include "machine/cost/constants.def"
};

#define CONSTANT(name, estimate, fitted)
#define FIXED(name, value, source) inline constexpr double name = value;
#include "machine/cost/constants.def"

}  // namespace ridgeline
