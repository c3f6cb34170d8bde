#pragma once

#include <span>

#include "report/ranks/alignment.h"

// Both fill in a report that describes the leading rank, and whose `ranks` follow the digests.
namespace ridgeline {

/// Splits collectives into waiting and transfer, as far as all their members are given, and holds
/// their rate against the link's.
void describe_collectives(std::span<const RankDigest> ranks, const Alignment& alignment,
                          bool misses_ranks, const std::optional<Gpu>& gpu, Report& report);

/// Names the ranks that others wait for. Prices their remedy, and the fixes to collectives, by one
/// replay of all.
void find_stragglers(std::span<const RankDigest> ranks, const Alignment& alignment,
                     bool misses_ranks, Report& report);

}  // namespace ridgeline
