#pragma once

#include <cstdint>

namespace ridgeline {

/// An index or id that points nowhere.
inline constexpr uint32_t kNone = UINT32_MAX;

}  // namespace ridgeline
