#include "base/parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

namespace ridgeline {

void parallel_for(size_t count, const std::function<void(size_t)>& task) {
  static const size_t cores = std::thread::hardware_concurrency();
  std::atomic<size_t> next = 1;
  const auto work = [&] {
    for (size_t number = next++; number < count; number = next++) task(number);
  };
  // With no policy given, a thread that cannot be had is no error.
  std::vector<std::future<void>> others;
  while (others.size() + 1 < std::min(count, cores)) others.push_back(std::async(work));
  // The first task stays on this thread, whose allocator has the most memory to use again.
  if (count > 0) task(0);
  work();
  for (std::future<void>& other : others) other.get();
}

}  // namespace ridgeline
