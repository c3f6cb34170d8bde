#include "machine/simulator/graph.h"

#include <array>

namespace ridgeline {

std::string_view wait_name(Wait wait) {
  constexpr std::array<std::string_view, 8> kNames{"host-order",   "thread-hand-off", "launch",
                                                   "stream-order", "event",           "sync",
                                                   "queue-full",   "loader-workers"};
  return kNames[static_cast<size_t>(wait)];
}

}  // namespace ridgeline
