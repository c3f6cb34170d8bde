#include "frontends/trace/repeats.h"

#include <algorithm>
#include <map>

#include "base/lists.h"

namespace ridgeline {
namespace {

constexpr size_t kMaxMarkersTried = 24;
constexpr double kMinAlike = 0.9;    // of a turn's symbols, counted against the last full turn
constexpr double kMinCovered = 0.5;  // of the sequence, by the turns

using Symbols = std::span<const uint32_t>;
using Weights = std::span<const double>;

class Turn {
 public:
  explicit Turn(Symbols symbols) : length_(symbols.size()) {
    for (const uint32_t symbol : symbols) ++counts_[symbol];
  }
  bool has(uint32_t symbol) const { return counts_.contains(symbol); }
  bool resembles(Symbols symbols) const {
    std::map<uint32_t, int> left = counts_;
    const auto shared = std::count_if(symbols.begin(), symbols.end(),
                                      [&](uint32_t symbol) { return left[symbol]-- > 0; });
    return static_cast<double>(shared) >=
           kMinAlike * static_cast<double>(std::max(length_, symbols.size()));
  }

 private:
  size_t length_;
  std::map<uint32_t, int> counts_;
};

std::vector<size_t> turns_marked_by(Symbols symbols, Weights weights, uint32_t marker) {
  std::vector<size_t> marks;
  for (size_t i = 0; i < symbols.size(); ++i) {
    if (symbols[i] == marker) marks.push_back(i);
  }
  const size_t length = marks.back() - marks[marks.size() - 2];
  const size_t tail = symbols.size() - marks.back();
  const Turn turn(symbols.subspan(marks.back() - length, length));
  const Symbols ending = symbols.last(tail);
  if (tail > length ||
      !std::all_of(ending.begin(), ending.end(), [&](uint32_t s) { return turn.has(s); })) {
    return {};
  }
  const size_t lead = length - tail;
  std::vector<size_t> starts;
  size_t end = symbols.size();
  for (auto mark = marks.rbegin(); mark != marks.rend() && *mark >= lead; ++mark) {
    const size_t start = *mark - lead;
    if (!turn.resembles(symbols.subspan(start, end - start))) break;
    starts.push_back(end = start);
  }
  const auto weight_from = [&](size_t first) {
    return weights.empty() ? static_cast<double>(symbols.size() - first)
                           : sum_over(weights.subspan(first), [](double weight) { return weight; });
  };
  if (starts.size() < 2 || weight_from(end) < kMinCovered * weight_from(0)) return {};
  std::reverse(starts.begin(), starts.end());
  return starts;
}

}  // namespace

std::vector<size_t> find_repeats(Symbols symbols, Weights weights) {
  if (symbols.empty()) return {};
  std::vector<size_t> counts(*std::max_element(symbols.begin(), symbols.end()) + 1);
  for (const uint32_t symbol : symbols) ++counts[symbol];
  // Of the symbols with one count, the last to appear is the least likely to be warm-up.
  std::map<size_t, uint32_t> marker_by_count;
  for (const uint32_t symbol : symbols) {
    if (counts[symbol] >= 2) marker_by_count[counts[symbol]] = symbol;
  }
  size_t tried = 0;
  for (const auto& [count, marker] : marker_by_count) {
    std::vector<size_t> starts = turns_marked_by(symbols, weights, marker);
    if (!starts.empty()) return starts;
    if (++tried == kMaxMarkersTried) break;
  }
  return {};
}

}  // namespace ridgeline
