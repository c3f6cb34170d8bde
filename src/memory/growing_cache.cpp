#include "memory/growing_cache.h"

#include <utility>

namespace ridgeline {

std::vector<CacheGrowth> find_cache_growth(const std::vector<const Op*>& ops) {
  std::vector<CacheGrowth> growth;
  double joined_bytes = 0;  // a layer appends to its keys, then to its values, and then attends
  double pass_bytes = 0;
  double cache_bytes = 0;
  bool is_later_pass = false;
  bool has_grown = false;
  for (size_t place = 0; place < ops.size(); ++place) {
    const Op& op = *ops[place];
    if (op.pass != Pass::kForward) return {};
    if (!op.is_modelled()) continue;
    if (op.is(OpClass::kEmbedding) && pass_bytes > 0) {
      is_later_pass = true;
      pass_bytes = 0;
    }
    if (op.name == "aten::cat" && !op.work->writes.empty())
      joined_bytes = op.work->writes[0].bytes();
    if (!op.is(OpClass::kAttention) && !op.is(OpClass::kSoftmax)) continue;
    pass_bytes += 2 * std::exchange(joined_bytes, 0);
    if (pass_bytes <= cache_bytes) continue;
    growth.push_back({place, pass_bytes - cache_bytes});
    cache_bytes = pass_bytes;
    has_grown |= is_later_pass;
  }
  return has_grown ? growth : std::vector<CacheGrowth>();
}

}  // namespace ridgeline
