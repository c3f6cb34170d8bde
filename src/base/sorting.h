#pragma once

#include <algorithm>
#include <functional>
#include <iterator>

namespace ridgeline {

/// A stable sort for what a profiler writes: long runs that are in order already, and which overlap
/// only at their edges. It moves, and needs room for, no more than those overlaps.
template <typename Iterator, typename Before>
void sort_runs(Iterator first, Iterator last, Before before) {
  constexpr std::ptrdiff_t kLeaf = 32;
  if (last - first <= kLeaf) {
    for (Iterator at = first; (at = std::is_sorted_until(at, last, before)) != last;)
      std::rotate(std::upper_bound(first, at, *at, before), at, at + 1);
    return;
  }
  const Iterator middle = first + (last - first) / 2;
  sort_runs(first, middle, before);
  sort_runs(middle, last, before);
  std::inplace_merge(std::upper_bound(first, middle, *middle, before), middle,
                     std::lower_bound(middle, last, *(middle - 1), before), before);
}

template <typename List, typename Before = std::less<>>
void sort_runs(List& list, Before before = {}) {
  sort_runs(list.begin(), list.end(), before);
}

}  // namespace ridgeline
