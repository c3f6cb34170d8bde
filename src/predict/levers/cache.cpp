#include "predict/levers/cache.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <unordered_map>

#include "machine/hardware/rates.h"

namespace ridgeline {
namespace {

constexpr double kBlocksInCache = 100;
constexpr double kMaxTouches = 1e6;

struct Touch {
  uint64_t block = 0;
  double bytes = 0;
  uint32_t op = 0;
  bool is_write = false;
  size_t next = 0;  // touch of the same block, perhaps in the next step
};

/// From Ampere on, a data-centre chip's L2 has two halves, and each keeps its own copy of what it
/// reads. The share for those is fitted to ncu's counts on an H100.
double usable_bytes(const Gpu& gpu) {
  const double capability = compute_capability(gpu);
  return cache_bytes(gpu) * (capability == 8 || (capability >= 9 && capability < 12) ? 0.7 : 0.9);
}

std::vector<Touch> touches_of(std::span<const OpAccesses> step, double capacity_bytes) {
  double total_bytes = 0;
  for (const OpAccesses& op : step) {
    for (const Access& access : op.accesses) total_bytes += access.bytes;
  }
  const double block_bytes = std::exp2(std::ceil(
      std::log2(std::max({capacity_bytes / kBlocksInCache, total_bytes / kMaxTouches, 512.0}))));
  std::vector<Touch> touches;
  std::vector<std::pair<double, Touch>> by_progress;
  for (uint32_t op = 0; op < step.size(); ++op) {
    by_progress.clear();
    const std::vector<Access>& accesses = step[op].accesses;
    for (const Access& access : accesses) {
      if (access.bytes < block_bytes) {  // too small to share a block's fate with its neighbours
        by_progress.push_back({access.is_write ? 1.0 : 0.0,
                               {static_cast<uint64_t>(access.address) | uint64_t{1} << 63,
                                access.bytes, op, access.is_write}});
        continue;
      }
      const double blocks = std::round(access.bytes / block_bytes);
      for (auto i = 0; i < blocks; ++i) {
        const auto block = static_cast<uint64_t>(access.address / block_bytes + i);
        by_progress.push_back({i / blocks, {block, access.bytes / blocks, op, access.is_write}});
      }
    }
    std::stable_sort(by_progress.begin(), by_progress.end(),
                     [](auto& a, auto& b) { return a.first < b.first; });
    for (const auto& [progress, touch] : by_progress) touches.push_back(touch);
  }

  std::unordered_map<uint64_t, size_t> next_use;
  for (size_t i = 2 * touches.size(); i-- > 0;) {
    Touch& touch = touches[i % touches.size()];
    if (i < touches.size()) touch.next = next_use[touch.block] - i;
    next_use[touch.block] = i;
  }
  return touches;
}

}  // namespace

std::vector<double> memory_traffic(std::span<const OpAccesses> step, const Gpu& gpu) {
  struct Line {
    uint64_t block = 0;
    double bytes = 0;
    std::optional<uint32_t> writer;
  };
  const double capacity_bytes = usable_bytes(gpu);
  const bool sees_ahead = gpu.l2_policy == "reuse";
  const std::vector<Touch> touches = touches_of(step, capacity_bytes);
  std::map<int64_t, Line> lines;  // the first goes first
  std::unordered_map<uint64_t, int64_t> ranks;
  double held_bytes = 0;
  std::vector<double> traffic(step.size());
  for (size_t now = 0; now < 2 * touches.size(); ++now) {
    if (now == touches.size())
      std::fill(traffic.begin(), traffic.end(), 0);  // the first lap only warms it
    const Touch& touch = touches[now % touches.size()];
    Line line{touch.block};
    if (const auto rank = ranks.find(touch.block); rank != ranks.end())
      line = lines.extract(rank->second).mapped();
    if (touch.is_write)
      line.writer = touch.op;
    else
      traffic[touch.op] += std::max(0.0, touch.bytes - line.bytes);
    held_bytes += std::max(0.0, touch.bytes - line.bytes);
    line.bytes = std::max(line.bytes, touch.bytes);
    lines[ranks[touch.block] = sees_ahead ? -static_cast<int64_t>(now + touch.next)
                                          : static_cast<int64_t>(now)] = line;
    while (held_bytes > capacity_bytes && !lines.empty()) {
      const Line evicted = lines.extract(lines.begin()).mapped();
      if (evicted.writer) traffic[*evicted.writer] += evicted.bytes;
      held_bytes -= evicted.bytes;
      ranks.erase(evicted.block);
    }
  }
  return traffic;
}

}  // namespace ridgeline
