#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ridgeline {

/// Where in the user's code an op comes from. What was not recorded is empty.
struct Origin {
  std::string_view module;
  std::string_view file;
  uint32_t line = 0;
  std::string_view function;

  /// "train.py(7): main", as the profiler names a frame.
  std::string source() const;
};
inline constexpr Origin kUnknownOrigin;

/// Reads such a name. The result refers to it.
Origin origin_of_frame(std::string_view name);

}  // namespace ridgeline
