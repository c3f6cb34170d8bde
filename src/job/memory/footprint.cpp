#include "job/memory/footprint.h"

#include <map>

namespace ridgeline {

std::vector<MemoryUse> thinned(const std::vector<MemoryUse>& points) {
  constexpr size_t kMaxPoints = 240;
  std::vector<MemoryUse> kept(std::min(points.size(), kMaxPoints));
  for (size_t i = 0; i < points.size(); ++i) {
    MemoryUse& near = kept[i * kept.size() / points.size()];
    if (points[i].total_mib() >= near.total_mib()) near = points[i];
  }
  return kept;
}

std::vector<LargeTensor> largest_of(const std::vector<LargeTensor>& tensors) {
  constexpr size_t kMaxRows = 8;
  std::map<std::tuple<std::string, std::string, double>, LargeTensor> rows;
  for (const LargeTensor& tensor : tensors) {
    const auto [row, is_new] =
        rows.try_emplace({tensor.op, tensor.source, tensor.each_mib}, tensor);
    if (!is_new) row->second.count += tensor.count;
  }
  std::vector<LargeTensor> largest;
  for (const auto& [key, row] : rows) largest.push_back(row);
  std::stable_sort(largest.begin(), largest.end(),
                   [](auto& a, auto& b) { return a.count * a.each_mib > b.count * b.each_mib; });
  largest.resize(std::min(largest.size(), kMaxRows));
  return largest;
}

}  // namespace ridgeline
