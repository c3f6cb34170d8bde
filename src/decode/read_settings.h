#pragma once

#include <cstddef>
#include <functional>
#include <optional>

namespace ridgeline {

struct ReadSettings {
  int threads = 0;  // 0: one for each core, up to 8
  size_t chunk_bytes = size_t{256} << 10;
  size_t memory_limit_bytes = 0;  // 0: half of the machine's memory
  /// Called from any thread, one at a time, with the fraction of the file read if it is known.
  std::function<void(std::optional<double>)> on_progress;
};

size_t memory_limit_bytes(const ReadSettings& settings);

}  // namespace ridgeline
