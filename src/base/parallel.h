#pragma once

#include <array>
#include <cstddef>
#include <functional>

namespace ridgeline {

/// Calls `task` with each number below `count`, on as many threads as there are cores, and returns
/// when all calls have. Tasks begin in order. An exception from one is thrown here.
void parallel_for(size_t count, const std::function<void(size_t)>& task);

/// The same for unlike tasks. Give the longest first.
template <typename... Tasks>
void in_parallel(Tasks... tasks) {
  const std::array<std::function<void()>, sizeof...(Tasks)> all{tasks...};
  parallel_for(all.size(), [&](size_t number) { all[number](); });
}

}  // namespace ridgeline
