#pragma once

#include <span>
#include <vector>

#include "report/ranks/digest.h"

namespace ridgeline {

/// One collective, as far as the given ranks took part in it.
struct MatchedCollective {
  struct Member {
    size_t rank = 0;  // among the digests
    const RankDigest::Call* call = nullptr;
    Span span;  // on the common clock
  };
  std::vector<Member> members;

  int64_t last_arrival_ns() const;
};

struct Alignment {
  std::vector<int64_t> offsets_ns;  // by how much each rank's clock is ahead of the common one
  std::vector<MatchedCollective> collectives;
};

/// Members leave a collective at nearly the same moment, however far apart they came. So ends align
/// the clocks, which are never trusted, and also show where one trace begins a few collectives
/// after another.
Alignment align(std::span<const RankDigest> ranks);

}  // namespace ridgeline
