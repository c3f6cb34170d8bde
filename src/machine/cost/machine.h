#pragma once

#include <optional>

#include "machine/cost/constants.h"
#include "machine/cost/governor.h"
#include "ridgeline/gpu.h"

namespace ridgeline {

/// What a program runs on. With no GPU, work cannot be changed, since nothing could time it.
struct Machine {
  std::optional<Gpu> gpu;
  Constants constants;
  ClockPolicy clock_policy;
  const Family* trial_family = nullptr;  // while fitting

  const Family& family() const { return trial_family != nullptr ? *trial_family : family_of(*gpu); }
};

}  // namespace ridgeline
