#pragma once

#include <span>

#include "decode/timeline/rank_notes.h"
#include "report/ranks/digest.h"

namespace ridgeline {

/// Compares the ranks over the whole run, and prices each remedy. If there are enough steps, what
/// it finds replaces the report's stragglers, which rest on a few profiled ones. `ranks` are in
/// order.
void find_stragglers_of_run(std::span<const RankSteps> ranks, std::span<const RankDigest> digests,
                            Report& report);

}  // namespace ridgeline
