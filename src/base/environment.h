#pragma once

#include <cstdlib>
#include <string>

namespace ridgeline {

/// Empty if the variable is not set.
inline std::string environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing here sets any
  return value == nullptr ? "" : value;
}

}  // namespace ridgeline
