#pragma once

#include <string_view>

#include "base/text.h"
#include "decode/timeline/timeline.h"

namespace ridgeline {

/// Classifies a function of the CUDA runtime, the CUDA driver or HIP by its name.
CallKind classify_call(std::string_view name);

/// Between these, launches go into a graph and run nothing.
inline bool begins_capture(std::string_view name) { return contains(name, "StreamBeginCapture"); }
inline bool ends_capture(std::string_view name) { return contains(name, "StreamEndCapture"); }

inline bool is_sync(CallKind call) {
  return call == CallKind::kStreamSync || call == CallKind::kDeviceSync ||
         call == CallKind::kEventSync;
}

}  // namespace ridgeline
