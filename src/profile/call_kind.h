#pragma once

#include <string_view>

#include "profile/timeline.h"

namespace ridgeline {

/// Classifies a function of the CUDA runtime, the CUDA driver or HIP by its name.
CallKind classify_call(std::string_view name);

inline bool is_sync(CallKind call) {
  return call == CallKind::kStreamSync || call == CallKind::kDeviceSync ||
         call == CallKind::kEventSync;
}

}  // namespace ridgeline
