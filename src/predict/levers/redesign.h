#pragma once

#include <span>
#include <string>

#include "ridgeline/gpu.h"

namespace ridgeline {

/// Throws `Error` for a GPU that could keep to its own limit of power at no clock.
void check_watts(const Gpu& gpu);

/// The GPU with its watts filled in, after each "KEY=VALUE". Throws `Error`.
Gpu redesigned(Gpu gpu, std::span<const std::string> settings);

}  // namespace ridgeline
