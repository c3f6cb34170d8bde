#pragma once

#include <vector>

#include "job/program/program.h"

namespace ridgeline {

/// The cache that one pass reads. Attention may read each head's keys several times over, so the
/// copies that grow the cache tell its size better.
double cache_bytes_of(const std::vector<const Op*>& ops, const ServedBatch& batch);

struct CacheGrowth {
  size_t place = 0;  // among the ops
  double bytes = 0;
};

/// The KV cache of a step that is a whole `generate`. Empty unless a later pass makes it longer.
std::vector<CacheGrowth> find_cache_growth(const std::vector<const Op*>& ops);

/// The keys and values that one pass joins, which Transformers returns unless told not to.
double returned_cache_bytes(const std::vector<const Op*>& ops);

/// The most that a layer held while the cache was filled, judged from a decode step's ops. That,
/// and not decoding, is the peak of `generate`.
double prompt_bytes(const std::vector<const Op*>& ops, const ServedBatch& batch);

}  // namespace ridgeline
