#pragma once

#include "ridgeline/gpu.h"

namespace ridgeline {

/// The fitted constants of one generation of GPU. family.def says what each means.
struct Family {
#define FAMILY(name, ...) double name = 0;
#include "machine/cost/family.def"
#undef FAMILY
};

const Family& family_of(const Gpu& gpu);

/// The larger of two times, and somewhat more where they are alike. A high `sharpness` is perfect
/// overlap.
double overlapped(double a, double b, double sharpness);

}  // namespace ridgeline
