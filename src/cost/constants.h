#pragma once

namespace ridgeline {

/// Every fitted number in the model. constants.def says what each means.
struct Constants {
#define CONSTANT(name, estimate, fitted) double name = fitted;
#include "cost/constants.def"
#undef CONSTANT
};

}  // namespace ridgeline
