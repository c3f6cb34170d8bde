#pragma once

#include <algorithm>
#include <iterator>
#include <vector>

namespace ridgeline {

template <typename T>
void append(std::vector<T>& list, std::vector<T> more) {
  list.insert(list.end(), std::make_move_iterator(more.begin()),
              std::make_move_iterator(more.end()));
}

template <typename List, typename Test>
bool any_in(const List& list, Test test) {
  return std::any_of(list.begin(), list.end(), test);
}

template <typename List, typename Measure>
double sum_over(const List& list, Measure measure) {
  double total = 0;
  for (const auto& item : list) total += measure(item);
  return total;
}

}  // namespace ridgeline
