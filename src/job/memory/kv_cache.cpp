#include "job/memory/kv_cache.h"

#include <cmath>
#include <utility>

namespace ridgeline {
namespace {

bool attends(const Op& op) { return op.is(OpClass::kAttention) || op.is(OpClass::kSoftmax); }

/// A layer appends to its keys, then to its values, and then attends.
class Joins {
 public:
  explicit Joins(double min_elements = 0) : min_elements_(min_elements) {}

  /// Takes each op in turn. Gives a layer's cache as it attends, and otherwise 0.
  double cache_bytes_at(const Op& op) {
    const std::vector<Operand>& writes = op.work->writes;
    if (op.name == "aten::cat" && !writes.empty() && writes[0].elements >= min_elements_)
      joined_bytes_ = writes[0].bytes();
    return attends(op) ? 2 * std::exchange(joined_bytes_, 0) : 0;
  }

 private:
  double min_elements_;
  double joined_bytes_ = 0;
};

}  // namespace

double cache_bytes_of(const std::vector<const Op*>& ops, const ServedBatch& batch) {
  constexpr double kMinHeadSize = 32;
  Joins joins(kMinHeadSize * batch.cached_tokens);
  double cache_bytes = 0;
  for (const Op* op : ops) {
    // A join tells the size even after a fix has fused or dropped it.
    const double joined_bytes = joins.cache_bytes_at(*op);
    const std::vector<Operand>& reads = op->work->reads;
    if (joined_bytes > 0 && (batch.decoding > 0 || op->is(OpClass::kSoftmax)))
      cache_bytes += joined_bytes;
    else if (attends(*op) && reads.size() > 2)
      cache_bytes += reads[1].bytes() + reads[2].bytes();
  }
  return cache_bytes;
}

std::vector<CacheGrowth> find_cache_growth(const std::vector<const Op*>& ops) {
  std::vector<CacheGrowth> growth;
  Joins joins;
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
    pass_bytes += joins.cache_bytes_at(op);
    if (pass_bytes <= cache_bytes) continue;
    growth.push_back({place, pass_bytes - cache_bytes});
    cache_bytes = pass_bytes;
    has_grown |= is_later_pass;
  }
  return has_grown ? growth : std::vector<CacheGrowth>();
}

double returned_cache_bytes(const std::vector<const Op*>& ops) {
  Joins joins;
  double cache_bytes = 0;
  for (const Op* op : ops) {
    if (op->pass == Pass::kForward && op->is_modelled()) cache_bytes += joins.cache_bytes_at(*op);
  }
  return cache_bytes;
}

double prompt_bytes(const std::vector<const Op*>& ops, const ServedBatch& batch) {
  double layer_bytes = 0;  // for one token of each request
  double last_bytes = 0;   // the last matmul is the head, which sees only a prompt's last token
  double scores_bytes = 0;
  for (const Op* op : ops) {
    const Work& work = *op->work;
    // Unfused, the scores are there before the softmax and after it.
    if (op->is(OpClass::kSoftmax) && std::fmod(work.elements(), batch.cached_tokens) == 0)
      scores_bytes = std::max(scores_bytes, 2.5 * work.writes[0].bytes());
    if (!op->is(OpClass::kGemm) || !work.reads[1].is_weight) continue;
    layer_bytes = std::max(layer_bytes, last_bytes);
    // A gate, what it gates and their product, beside the residual stream's tensors.
    last_bytes = 3 * work.writes[0].bytes() + 4 * work.reads[0].bytes();
    if (work.writes[0].elements < work.reads[0].elements) last_bytes = 0;
  }
  return std::max(layer_bytes, scores_bytes) * batch.cached_tokens / std::max(1.0, batch.requests);
}

}  // namespace ridgeline
