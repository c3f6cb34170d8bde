#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace ridgeline {

/// Where each turn of a loop starts in a sequence of small integers; nothing if it is no loop.
///
/// A rare symbol that comes at even distances marks the turns, and they are lined up so that the
/// last one ends with the sequence. What comes before them is warm-up. New symbols after them mean
/// that the turns were the layers of one pass, and the rest its head. The turns must hold half of
/// the weight, which is 1 a symbol unless given.
///
///     w w a b b c a b b c a b b c   ->  2, 6, 10
///     e a b a b a b h               ->  nothing
std::vector<size_t> find_repeats(std::span<const uint32_t> symbols,
                                 std::span<const double> weights = {});

}  // namespace ridgeline
