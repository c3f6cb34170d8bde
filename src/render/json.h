#pragma once

#include <string>
#include <vector>

#include "ridgeline/gpu.h"

namespace ridgeline {

// The results' own `to_json` are declared beside them, in include/ridgeline.
std::string to_json(const std::vector<Gpu>& gpus);

}  // namespace ridgeline
