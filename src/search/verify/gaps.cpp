#include "search/verify/gaps.h"

#include <cmath>
#include <limits>
#include <set>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"

namespace ridgeline {
namespace {

using Numbers = std::vector<double>;

double length(const Numbers& numbers) {
  return std::sqrt(sum_over(numbers, [](double x) { return x * x; }));
}

/// Against the larger, or against what is usual, since a loss may pass through zero.
double distance(const Numbers& base, Numbers other, double usual_length) {
  constexpr double kUnlike = std::numeric_limits<double>::infinity();
  const double own = length(base);
  const double theirs = length(other);
  if (base.size() != other.size()) return kUnlike;
  if (!std::isfinite(own) || !std::isfinite(theirs))
    return std::isfinite(own) == std::isfinite(theirs) ? 0 : kUnlike;
  for (size_t i = 0; i < base.size(); ++i) other[i] -= base[i];
  return share(length(other), std::max({own, theirs, usual_length}));
}

/// Only sums over rows can be added to.
void add_rows(NotedStep& step, const NotedStep& more) {
  for (const auto& [name, numbers] : more) {
    if (!is_one_of(quantity_of(name), {"items", "inputs", "outputs"})) continue;
    Numbers& sum = step[name];
    sum.resize(numbers.size());
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += numbers[i];
  }
}

/// Those whose absence from a step is itself a result.
std::set<std::string> needed_series(const CheckNotes& base, const CheckNotes& other) {
  const auto shows_calls = [](const CheckNotes& of) {
    return any_in(of.steps, [](const NotedStep& step) { return step.contains("inputs"); });
  };
  std::set<std::string> needed;
  if (base.trains && shows_calls(base) == shows_calls(other)) needed.insert("evaluations");
  if (!base.compiles && !other.compiles) needed.insert("dropout");
  return needed;
}

}  // namespace

Gaps::Gaps(const CheckNotes& base, const CheckNotes& other) {
  const std::set<std::string> needed = needed_series(base, other);
  std::map<std::string, double> total_lengths;
  std::set<std::string> unlike_logging;
  for (size_t i = 0, k = 0; i < base.steps.size() && k < other.steps.size();) {
    NotedStep own = base.steps[i++];
    NotedStep theirs = other.steps[k++];
    while (own["items"] != theirs["items"]) {
      const bool is_behind = own["items"] < theirs["items"];
      if (is_behind ? i == base.steps.size() : k == other.steps.size()) break;
      is_behind ? add_rows(own, base.steps[i++]) : add_rows(theirs, other.steps[k++]);
    }
    if (own["items"] != theirs["items"]) break;
    steps = i;
    for (const auto& [name, numbers] : theirs) own.try_emplace(name);
    for (const auto& [name, numbers] : own) {
      const Numbers& others = theirs[name];
      const std::string_view quantity = quantity_of(name);
      // A mean that is printed less often is another number.
      if (quantity == "printed metrics" && numbers.size() != others.size())
        unlike_logging.insert(name);
      const bool is_optional = !is_one_of(quantity, {"evaluations", "dropout"});
      if (is_optional ? numbers.empty() || others.empty() : !needed.contains(name)) continue;
      std::vector<Gap>& gaps = series[name];
      double& total = total_lengths[name];
      const double usual =
          quantity == "optimiser settings" ? 0 : share(total, static_cast<double>(gaps.size()));
      gaps.push_back({i - 1, distance(numbers, others, usual), numbers.empty() ? 0 : numbers[0],
                      others.empty() ? 0 : others[0]});
      if (std::isfinite(length(numbers))) total += length(numbers);
    }
  }
  for (const std::string& name : unlike_logging) series.erase(name);
  series.erase("items");
}

double Gaps::largest(const std::string& name, size_t last_step) const {
  double most = 0;
  if (const auto found = series.find(name); found != series.end()) {
    for (const Gap& gap : found->second) {
      if (gap.step > last_step) break;
      most = std::max(most, gap.size);
    }
  }
  return most;
}

size_t Gaps::first_above(std::string_view quantity, double size) const {
  size_t first = SIZE_MAX;
  for (const auto& [name, gaps] : series) {
    const auto above = std::ranges::find_if(gaps, [&](const Gap& gap) { return gap.size > size; });
    if (quantity_of(name) == quantity && above != gaps.end()) first = std::min(first, above->step);
  }
  return first;
}

}  // namespace ridgeline
